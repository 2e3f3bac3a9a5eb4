"""From two photos' features to their matches, kind and relative pose; and cameras from matches.

Arrays in and arrays out: nothing here opens a photo or a database. May import `core`.
"""
