"""Models that count: popularity, transitions and neighbouring sessions."""
