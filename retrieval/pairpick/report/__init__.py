"""Pages and pictures that show the pairs."""
