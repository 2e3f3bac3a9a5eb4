"""All that comes after a pair list: matching, mapping, the verdict and projects.

It uses an index, its pairs and its answers, and knows nothing of how photos are embedded or ranked.
"""
