"""The folder that `reconstruct` writes: its record, its files, and locating photos in its model."""
