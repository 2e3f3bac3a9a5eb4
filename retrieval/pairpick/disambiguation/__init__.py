"""Finds the pairs of a view graph that join look-alikes: different places that appear the same.

Each pair is judged sound, contradicted or undecided. Arrays in and arrays out. It judges
thumbnails' matches for `pairs`, and verified ones for `match`, `repair` and `reconstruct`. May
import from `geometry` down.
"""
