"""Finding new photos in an index, and handing the matches on.

May import the layers from `indexing` down.
"""
