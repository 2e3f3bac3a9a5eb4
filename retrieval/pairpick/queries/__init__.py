"""From a new photo to its answers. Reads an index, and never writes one."""
