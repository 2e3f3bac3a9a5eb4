"""From chosen pairs towards a model: matching in rounds, and repairing what is split.

May import the layers from `indexing` down.
"""
