"""Finding new photos in an index, and handing the matches on."""
