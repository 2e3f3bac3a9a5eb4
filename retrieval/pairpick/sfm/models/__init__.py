"""Models, lenses, rigs and frames. Arrays in and arrays out: nothing here opens a file."""
