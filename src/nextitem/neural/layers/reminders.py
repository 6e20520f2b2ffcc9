"""Learned extra logits for familiar items: those of the session and of the user's past."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from nextitem.core.distinct import distinct
from nextitem.neural.batch import Batch
from nextitem.neural.layers.familiar import FEATURES, familiar_items
from nextitem.neural.layers.gate import Sides
from nextitem.neural.layers.history import History
from nextitem.neural.layers.readout_attention import small_network

_HIDDEN = 24


class Reminded(NamedTuple):
    """One entry for each familiar item of each row. Its logit z becomes z + slope · z + shift."""

    offsets: np.ndarray  # [rows + 1]
    rows: Tensor  # [pairs]
    distinct: Tensor  # [n] the items of all rows
    columns: Tensor  # [pairs] into `distinct`
    in_session: Tensor  # [pairs] 1, or 0 for an item that only the past holds
    slopes: Tensor  # [pairs]
    shifts: Tensor  # [pairs]

    def extras(self, logits: Tensor) -> Tensor:
        return torch.addcmul(self.shifts, self.slopes, logits)


class _Calibration(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.network = small_network(FEATURES, _HIDDEN, 2, start=0)
        self.log_scales = nn.Parameter(torch.zeros(2))  # of the session and the taste


class Reminders(nn.Module):
    """A model is asked about sessions that come some time after its training log, and has not seen those between.

    Training therefore hides up to the share `staleness` of each case's past, from its newer end. And since item
    and user vectors partly memorise their training sessions, a `calibration` that acts only outside training corrects
    the extra logits and the weight of each side, on sessions that those vectors have not seen.
    """

    def __init__(self, history_length: int, staleness: float) -> None:
        super().__init__()
        self.history_length, self.staleness = history_length, staleness
        self.history = History()
        self.network = small_network(FEATURES, _HIDDEN, 2)
        self.calibration = _Calibration()

    def rescaled(self, sides: Sides) -> Sides:
        if self.training:
            return sides
        session, taste = self.calibration.log_scales.exp()
        return Sides(sides.session * session, sides.taste * taste, sides.leans)

    def forward(self, batch: Batch) -> Reminded:
        past, queries = self.history(batch), batch.queries
        stops = past.stops
        if self.training:
            hidden = self.staleness * torch.rand(len(past)).numpy()
            stops = stops - (hidden * (stops - past.starts)).round().astype(np.int64)
        found = familiar_items(queries, past.sessions, past.starts, stops, self.history_length)
        items, columns = distinct(found.items)
        features = batch.tensor(found.features)
        outputs = self.network(features)
        slopes, shifts = (outputs if self.training else outputs + self.calibration.network(features)).unbind(1)
        indices = (batch.tensor(array.astype(np.int64, copy=False)) for array in (found.rows, items, columns))
        return Reminded(found.offsets, *indices, features[:, 0], 0.3 * slopes, 3 * shifts)  # type: ignore[call-arg]
