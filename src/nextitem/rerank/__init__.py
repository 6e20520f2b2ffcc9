"""`auto`: candidates from several scorers, their features, and a learned ranker over them."""
