"""A scene that the package renders itself, with known overlaps.

May import the layers from `sfm` down.
"""
