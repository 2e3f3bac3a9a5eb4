"""All that comes after a pair list: matching, mapping, the verdict and projects.

It takes from retrieval only an `Index`, `update_index`, the choice of pairs and `open_answerer`.
"""
