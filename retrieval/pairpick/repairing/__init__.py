"""What a COLMAP database says of the pairs, and which to try next."""
