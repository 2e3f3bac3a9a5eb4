"""Reads photo files into upright pixels, local features and metadata, and draws contact sheets.

May import `geometry`, `runtime` and `core`.
"""
