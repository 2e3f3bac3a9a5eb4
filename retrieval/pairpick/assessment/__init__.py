"""From a model to its frame and its verdict.

Arrays in and arrays out: nothing here opens a photo or a database. Imports from `retrieval` down.
"""
