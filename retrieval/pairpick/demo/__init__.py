"""A scene that the package renders itself, with known overlaps."""
