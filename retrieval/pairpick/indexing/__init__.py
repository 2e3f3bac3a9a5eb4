"""From a folder of photos to a stored index.

May import the layers from `retrieval` down.
"""
