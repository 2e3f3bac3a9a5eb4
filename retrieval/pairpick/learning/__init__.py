"""Siamese training of fc7 networks."""
