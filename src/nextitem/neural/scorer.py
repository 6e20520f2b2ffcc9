"""A network as a `Scorer`."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, ClassVar, Self

import numpy as np
import torch

from nextitem.core.errors import NextItemError
from nextitem.core.ranker import Ranker, Rules
from nextitem.core.ranking import Allowed, Ranking, select_dense, select_sparse
from nextitem.core.results import Explanation
from nextitem.core.scorer import Run, Scorer, Sizes, State, TrainingData
from nextitem.core.sessions import Cases, Queries
from nextitem.core.vocabulary import UNKNOWN
from nextitem.evaluation.metrics import gains, rank_targets
from nextitem.neural import schedule
from nextitem.neural.batch import Batch
from nextitem.neural.device import limited_threads, seeded
from nextitem.neural.layers.embedding import Embedding
from nextitem.neural.losses.geometry import alignment, uniformity
from nextitem.neural.network import Network
from nextitem.neural.table import ItemTable

_BLOCK_CELLS = 8_000_000  # logits held at once: just under the 32 MB above which glibc maps fresh pages each time
_GPU_BLOCK_CELLS = 64_000_000
_TIE_MARGIN = 16
_VALIDATION_CASES = 15_000


class NetworkScorer(Scorer):
    """Ranks on the device that it trained on. One that was loaded from a file ranks on the CPU."""

    network_class: ClassVar[type[Network]]
    learns_target = True

    def __init__(self, network: Network, notes: dict[str, Any], table: ItemTable | None = None) -> None:
        self.network, self.config, self._notes = network.eval(), network.config, notes
        self._device = network.embedding.weight.device
        with torch.no_grad():
            network.propagate()
            items = torch.arange(network.sizes.items, device=self._device)
            self.table = table or ItemTable.of(network.item_vectors(items), network.item_bias(items))

    @classmethod
    def fit(cls, data: TrainingData, config: Any, run: Run) -> Self:
        return run.once((cls, config, len(data.sessions.items)), lambda: cls._fit(data, config, run))

    def update(self, data: TrainingData, known_sessions: int, run: Run) -> Self:
        return run.once((self, len(data.sessions.items)), lambda: self._update(data, known_sessions, run))

    def forget(self, data: TrainingData, users: np.ndarray, run: Run) -> Self:
        """Histories, indexes and graphs are built anew, and the vectors in `network.users` cleared. Nothing trains."""
        scorer = self.update(data, len(data.sessions), run)
        if isinstance(table := getattr(scorer.network, "users", None), Embedding):
            table.weight.data[users] = table.moments[users] = 0
        for name, buffer in self.network.named_buffers(recurse=False):
            if not scorer.network.get_buffer(name).numel():  # only training fills it
                setattr(scorer.network, name, buffer.cpu())
        return scorer

    @classmethod
    def _fit(cls, data: TrainingData, config: Any, run: Run) -> Self:
        with seeded(run) as device:
            network = cls.network_class(config, data.sizes)
            network.prepare(data)
            network.to(device)
            if data.validation is None:
                return cls(network, schedule.fit(network, data, run, None))
            cases = data.validation.sample(_VALIDATION_CASES)

            def quality() -> float:
                ranker = Ranker(cls(network, {}), data.item_counts, data.keep_reloads)
                value = float(gains(rank_targets(ranker, cases, Rules()).ranks, "ndcg@20").mean())
                run.progress.validated(value)
                return value

            scorer = cls(network, schedule.fit(network, data, run, quality))
            scorer.notes.update(scorer.geometry(cases))
            return scorer

    def _update(self, data: TrainingData, known_sessions: int, run: Run) -> Self:
        with seeded(run) as device:
            network = self.network_class(self.config, data.sizes)
            network.prepare(data)
            network.to(device)
            grown = _learned(network)  # which has further parts if event types have turned up
            for name, learned in _learned(self.network).items():
                grown[name][tuple(map(slice, learned.shape))].copy_(learned)
            schedule.catch_up(network, data, known_sessions, run, self.notes)
            return type(self)(network, dict(self.notes))

    @property
    def item_vectors(self) -> np.ndarray:
        return self.table.vectors.numpy(force=True)

    @property
    def notes(self) -> dict[str, Any]:
        return self._notes

    def top_k(self, queries: Queries, k: int, allowed: Allowed) -> Ranking:
        best = Ranking.empty(len(queries), k)
        for rows, block in self.blocks(queries):
            logits = self.logits(block)
            if logits.is_cpu or len(allowed.mask):
                select_dense(best, allowed, rows, logits.numpy(force=True))
            else:  # copying all logits off a GPU would take longer than making them
                depth = k + int(np.diff(allowed.offsets).max()) + _TIE_MARGIN
                scores, items = (top.numpy(force=True) for top in logits.topk(min(depth, logits.shape[1])))
                for row, row_items, row_scores in zip(rows, items.astype(np.int32), scores, strict=True):
                    select_sparse(best, allowed, row, row_items, row_scores)
        return best

    def score(self, queries: Queries, candidates: np.ndarray) -> np.ndarray:
        scores = np.zeros(candidates.shape, np.float32)
        for rows, block in self.blocks(queries):
            scores[rows] = np.take_along_axis(self.logits(block).numpy(force=True), candidates[rows], 1)
        return scores

    def explain(self, query: Queries, items: np.ndarray, name_of: Callable[[int], str]) -> list[Explanation]:
        batch = Batch.of(query, self._device)
        with limited_threads(), torch.inference_mode():
            return self.network.explain(batch, self.table, batch.tensor(items.astype(np.int64)))

    def blocks(self, queries: Queries) -> Iterator[tuple[np.ndarray, Queries]]:
        """The non-empty rows, as many at a time as `logits` should be given."""
        answerable = queries.lengths.nonzero()[0]
        cells = _BLOCK_CELLS if self._device.type == "cpu" else _GPU_BLOCK_CELLS
        height = min(max(cells // len(self.table.vectors), 16), 1024)
        for start in range(0, len(answerable), height):
            rows = answerable[start : start + height]
            yield rows, queries if len(rows) == len(queries) else queries.take(rows)

    def logits(self, block: Queries) -> torch.Tensor:
        """[rows, items]"""
        with limited_threads(), torch.inference_mode():
            return self.network.logits(Batch.of(block, self._device), self.table)

    def session_arrays(self, block: Queries) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Session vectors, item vectors and biases, for a network whose logits are just their products and sums."""
        assert self.table.bias is not None
        with limited_threads(), torch.inference_mode():
            sessions = self.network(Batch.of(block, self._device)).sessions
        return sessions.numpy(force=True), self.table.vectors.numpy(force=True), self.table.bias.numpy(force=True)

    def geometry(self, cases: Cases) -> dict[str, float]:
        """Uniformity of the item vectors, and their alignment with the sessions that led to them in `cases`."""
        queries = cases.prefixes.queries(self.config.max_length)
        usable = np.flatnonzero((queries.lengths > 0) & (cases.targets != UNKNOWN))
        measures = {"uniformity": uniformity(self.table.vectors)}
        if len(usable):
            with limited_threads(), torch.inference_mode():
                blocks = np.array_split(usable, 1 + len(usable) // 1024)
                sessions = torch.cat([self.network(Batch.of(queries.take(rows), self._device))[0] for rows in blocks])
            measures["alignment"] = alignment(sessions, self.table.vectors[cases.targets[usable].astype(np.int64)])
        return measures

    def state(self) -> State:
        tensors = {f"network.{name}": tensor for name, tensor in self.network.state_dict().items()}
        # The table is stored, not derived on loading, so that processes which map the file share it.
        tensors |= {name: tensor for name, tensor in self.table._asdict().items() if tensor is not None}
        arrays = {name: tensor.numpy(force=True) for name, tensor in tensors.items()}
        return State({"sizes": list(self.network.sizes), "notes": self.notes}, arrays)

    @classmethod
    def restore(cls, state: State, config: Any) -> Self:
        tensors = {name: torch.from_numpy(array) for name, array in state.arrays.items()}
        with torch.random.fork_rng(devices=[]):
            network = cls.network_class(config, Sizes(*state.values["sizes"]))
        saved = {name.partition(".")[2]: each.shape for name, each in tensors.items() if name.startswith("network.")}
        weights = {name: weight.shape for name, weight in network.named_parameters()}
        if saved.keys() != network.state_dict().keys() or not weights.items() <= saved.items():
            raise NextItemError(
                f"The model file does not fit the code of {cls.network_class.__name__}, whose layers have changed. "
                "Go back to the code that trained it, or train the model again."
            )
        for name, tensor in network.state_dict(keep_vars=True).items():
            tensor.data = tensors[f"network.{name}"]
        table = ItemTable(tensors["vectors"], *map(tensors.get, ItemTable._fields[1:]))
        return cls(network, state.values["notes"], table)


@cache
def scorer_for(network: type[Network]) -> type[NetworkScorer]:
    attributes = {"network_class": network, "Config": network.Config, "needs_users": network.needs_users}
    attributes["explains"] = network.explain is not Network.explain
    return type(f"{network.__name__}Scorer", (NetworkScorer,), attributes | {"__doc__": network.__doc__})


def _learned(network: Network) -> dict[str, torch.Tensor]:
    moments = {name: module.moments for name, module in network.named_modules() if isinstance(module, Embedding)}
    return {name: weight.data for name, weight in network.named_parameters()} | moments
