"""The names in a project's folder."""

DATABASE, INDEX, IMAGES = "database.db", "index", "images"
SPARSE, PREVIOUS, SPLAT = "sparse", "previous", "splat"
REPORT, PLY, GEOJSON = "report.html", "points.ply", "cameras.geojson"
FRAME = "frame.json"  # beside the models
MODEL_FILES = ("cameras.bin", "images.bin", "points3D.bin", "rigs.bin", "frames.bin")
