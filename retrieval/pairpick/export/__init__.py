"""An index's pairs, handed to an SfM pipeline under the names or ids that it knows.

May import the layers from `indexing` down.
"""
