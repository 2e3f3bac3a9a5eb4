"""The papers' recipe: train a whole Siamese network by gradient descent, in torch."""
