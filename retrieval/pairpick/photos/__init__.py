"""Photo files to upright pixels, local features and facts; and pictures of photos.

May import `runtime` and `core`.
"""
