"""Exact answers: batched matrix games and dynamic programming on tables."""
