"""Ground truth, and the measures and plots that compare an index with it."""
