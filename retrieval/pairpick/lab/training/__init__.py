"""Training Siamese fc7 networks in torch."""
