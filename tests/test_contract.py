import pytest
import torch

from nextitem import registry
from nextitem.contract import Contract, check_model
from nextitem.core.ranking import Ranking
from nextitem.counting.pop import Pop
from nextitem.registry import model_names

BLIND_TO_ORDER = {"pop", "recent", "userpop"}


@pytest.mark.parametrize("device", ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"])
@pytest.mark.parametrize("name", model_names())
def test_the_contract_holds(name, device):
    check_model(name, learns_order=name not in BLIND_TO_ORDER, device=device)


def test_the_contract_catches_a_model_that_peeks_at_the_next_row(monkeypatch):
    def top_k(self, queries, k, allowed):
        best = Ranking.empty(len(queries), k)
        best.items[:-1, 0], best.scores[:-1, 0] = queries.items[queries.offsets[2:] - 1], 1
        return best

    monkeypatch.setattr(Pop, "top_k", top_k)
    assert registry.model_class("pop") is Pop
    with pytest.raises(AssertionError, match="a leak"):
        Contract("pop", {}).check_on_noise()
