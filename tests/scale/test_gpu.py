"""What only a GPU can show. The contract suite runs on one too, where there is one."""

import pytest
import torch

import nextitem
from nextitem.neural.layers import fast
from nextitem.neural.layers.products import dot_products
from nextitem.neural.losses import scl

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def test_products_in_mixed_precision_stay_close():
    left, right = (torch.randn(rows, 32, device="cuda", requires_grad=True) for rows in (700, 900))
    if not fast.halving_pays(left, right):
        pytest.skip("this GPU has no bfloat16")
    found, wanted = dot_products(left, right), left @ right.T
    assert 0 < (found - wanted).norm() < 0.01 * wanted.norm()


def test_exact_scl_goes_in_blocks_and_agrees_with_the_cpu(monkeypatch):
    monkeypatch.setattr(scl, "_GPU_BLOCK_CELLS", 2**20)
    vectors, loss = torch.randn(20_000, 16), scl.SCLLoss(form="exact")
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    assert loss(vectors.cuda()).item() == pytest.approx(loss(vectors).item(), rel=0.02)
    assert torch.cuda.max_memory_allocated() - before < len(vectors) ** 2 / 2


def test_a_gpu_trains_as_well_as_a_cpu():
    past, later, _ = nextitem.split(nextitem.simulate(30_000, 3000), share=0.1)
    cpu, gpu = (
        nextitem.evaluate(nextitem.train(past, "attention", epochs=2, device=device, progress=False), later)
        for device in ("cpu", "cuda")
    )
    low, high = cpu.intervals["ndcg@20"]
    assert low < gpu.metrics["ndcg@20"] < high
