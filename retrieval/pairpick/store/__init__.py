"""The index on disk: immutable HDF5 files under a manifest that is replaced by rename.

May import `embedding` and the layers below it.
"""
