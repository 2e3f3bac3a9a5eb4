"""Offline training of Siamese fc7 networks and of the overlap head.

May import the layers from `evaluation` down.
"""
