"""Nominate, compare and score: one loop, for an index's own photos and for queries."""
