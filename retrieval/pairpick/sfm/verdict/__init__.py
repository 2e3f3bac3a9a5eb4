"""Whether a model is good, doubtful or bad, and why."""
