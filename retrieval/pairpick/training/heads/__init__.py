"""Overlap heads, which learn the box that two photos share."""
