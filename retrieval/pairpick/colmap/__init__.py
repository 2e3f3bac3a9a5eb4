"""COLMAP's databases and models: the only code that knows those files, or pycolmap.

May import the layers from `retrieval` down.
"""
