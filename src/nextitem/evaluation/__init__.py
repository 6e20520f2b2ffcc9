"""Ranks, metrics and intervals."""
