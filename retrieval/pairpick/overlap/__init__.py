"""Boxes around what two photos share.

May import the layers from `pairing` down.
"""
