"""From a folder of photos to a stored index."""
