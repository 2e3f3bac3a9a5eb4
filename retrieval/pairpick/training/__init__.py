"""Fit fc7 on labels; and the papers' training of whole networks, in torch."""
