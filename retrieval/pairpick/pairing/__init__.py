"""Nominating, checking and choosing pairs."""
