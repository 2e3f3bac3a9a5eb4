"""Reading COLMAP's databases and models. Writing them is `sfm`'s work."""
