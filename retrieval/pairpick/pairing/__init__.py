"""Nominate pairs, check them, score them, and spend a budget on them.

May import the layers from `photos` down. Reads an index, and never writes one.
"""
