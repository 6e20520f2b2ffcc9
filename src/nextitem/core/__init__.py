"""The types that every other part shares, and the ranking rules."""
