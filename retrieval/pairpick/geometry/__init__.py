"""Camera models, feature matching, two-view verification and relative poses.

Arrays in and arrays out: nothing here opens a photo or a database. May import `core`.
"""
