"""Attention without learned projections."""

from torch import Tensor

from nextitem.neural.layers.ragged import row_softmax, row_sum


def attend(queries: Tensor, keys: Tensor, rows: Tensor, scale: float | None = None) -> Tensor:
    """Σ_j softmax_j(scale · q·k_j) k_j for `queries` [rows, d], over the `keys` [n, d] of each row; 0 without any.

    The default scale is 1 / √d.
    """
    logits = (queries.index_select(0, rows) * keys).sum(1) * (scale or keys.shape[1] ** -0.5)
    return row_sum(keys * row_softmax(logits, rows, len(queries))[:, None], rows, len(queries))
