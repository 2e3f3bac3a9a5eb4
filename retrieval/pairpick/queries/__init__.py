"""Finds the indexed photos that match a new photo. It reads an index, and never writes one."""
