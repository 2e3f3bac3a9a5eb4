"""Boxes around what two photos share."""
