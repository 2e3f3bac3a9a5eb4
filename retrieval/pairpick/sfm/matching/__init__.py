"""Fill a COLMAP database: cameras, features, and matches in rounds."""
