from unittest.mock import patch

import nextitem
from nextitem.rerank import learning

QUICK = {"epochs": 1, "dim": 16, "scl": {"weight": 1}, "candidates": {"dtc": 0, "gru4rec": 0}, "progress": False}


def quick_auto(log, with_ranker=True, **settings):
    """On logs as small as these, whether the ranker wins on validation data would be a matter of luck."""
    with patch("nextitem.rerank.auto.learn", lambda *arguments: (*learning.learn(*arguments)[:2], 1.0)):
        least_cases = 50 if with_ranker else 10**6
        return nextitem.train(log, "auto", ranker_epochs=1, least_cases=least_cases, **QUICK, **settings)
