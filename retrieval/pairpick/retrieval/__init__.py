"""From a photo to a ranked answer: describe, search, check, fit and score.

Then answer a query, or spend a budget of pairs. Reads an index, and never writes one. May import
the layers from `judging` down.
"""
