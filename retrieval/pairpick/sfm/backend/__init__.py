"""Writing COLMAP's files, and running its mapper in a helper process."""
