"""A network as a `Scorer`."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, ClassVar, Self

import numpy as np
import torch

from nextitem.core.capacity import Need
from nextitem.core.errors import NextItemError
from nextitem.core.ranker import Ranker, Rules
from nextitem.core.ranking import Allowed, Ranking
from nextitem.core.results import Explanation
from nextitem.core.scorer import Run, Scorer, Sizes, State, TrainingData
from nextitem.core.sessions import Cases, Queries
from nextitem.core.vocabulary import UNKNOWN
from nextitem.evaluation.metrics import gains, rank_targets
from nextitem.neural import approximate, room, schedule, together
from nextitem.neural.batch import Batch
from nextitem.neural.config import NetworkConfig
from nextitem.neural.device import limited_threads, seeded
from nextitem.neural.layers.embedding import Embedding
from nextitem.neural.logits import AllLogits, Products, Shortlisted, tuned_index
from nextitem.neural.losses.geometry import alignment, uniformity
from nextitem.neural.network import Network
from nextitem.neural.table import ItemTable

_BLOCK_CELLS = 8_000_000  # logits held at once: just under the 32 MB above which glibc maps fresh pages each time
_GPU_BLOCK_CELLS = 64_000_000
_INDEXED_HEIGHT = 256
_VALIDATION_CASES, _VALIDATION_CELLS = 15_000, 4_000_000_000
_TUNING_CASES, _TUNING_EVENTS = 500, 100_000


class NetworkScorer(Scorer):
    """Ranks on the device that it trained on. One that was loaded from a file ranks on the CPU."""

    network_class: ClassVar[type[Network]]
    learns_target = True
    config: NetworkConfig

    def __init__(self, network: Network, notes: dict[str, Any], table: ItemTable | None = None) -> None:
        self.network, self.config, self._notes = network.eval(), network.config, notes
        self.index: approximate.VectorIndex | None = None
        self._device = network.embedding.weight.device
        with torch.no_grad():
            network.propagate()
            items = torch.arange(network.sizes.items, device=self._device)
            self.table = table or ItemTable.of(network.item_vectors(items), network.item_bias(items))

    @classmethod
    def fit(cls, data: TrainingData, config: Any, run: Run) -> Self:
        return run.once((cls, config, len(data.sessions.items)), lambda: cls._fit(data, config, run))

    @classmethod
    def need(cls, config: Any, sizes: Sizes, events: int) -> Need:
        return room.need(cls.network_class, config, sizes, events)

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
        data = data.newest(config.max_events)
        with seeded(run) as device:
            room.check_sweeps(cls.network_class, config, data.sizes, device)
            key = schedule.key_of(cls.network_class, data, config, run)
            together.join(run.team, device, key)
            network = cls.network_class(config, data.sizes)
            network.prepare(data)
            network.to(device)
            if data.validation is None:
                return cls(network, schedule.fit(network, data, run, None, key))._indexed(data)
            cases = data.validation.sample(min(_VALIDATION_CASES, max(_VALIDATION_CELLS // data.sizes.items, 2000)))

            def quality() -> float:
                ranker = Ranker(cls(network, {}), data.item_counts, data.keep_reloads)
                value = float(gains(rank_targets(ranker, cases, Rules()).ranks, "ndcg@20").mean())
                run.progress.validated(value)
                return value

            scorer = cls(network, schedule.fit(network, data, run, quality, key))
            scorer.notes.update(scorer.geometry(cases))
            return scorer._indexed(data)

    def _update(self, data: TrainingData, known_sessions: int, run: Run) -> Self:
        whole, data = data, data.newest(self.config.max_events)
        known_sessions -= len(whole.sessions) - len(data.sessions)
        with seeded(run) as device:
            network = self.network_class(self.config, data.sizes)
            network.prepare(data)
            network.to(device)
            grown = _learned(network)  # which has further parts if event types have turned up
            for name, learned in _learned(self.network).items():
                grown[name][tuple(map(slice, learned.shape))].copy_(learned)
            schedule.catch_up(network, data, known_sessions, run, self.notes)
            return type(self)(network, dict(self.notes))._indexed(data)

    @property
    def item_vectors(self) -> np.ndarray:
        return self.table.arrays[0]

    @property
    def notes(self) -> dict[str, Any]:
        return self._notes

    @property
    def approximate(self) -> bool:
        return self.index is not None

    def top_k(self, queries: Queries, k: int, allowed: Allowed) -> Ranking:
        best = Ranking.empty(len(queries), k)
        for rows, block in self.blocks(queries):
            own = best if block is queries else Ranking.empty(len(rows), k)
            self.logits(block).select(own, allowed if block is queries else allowed.take(rows))
            best.items[rows], best.scores[rows] = own
        return best

    def score(self, queries: Queries, candidates: np.ndarray) -> np.ndarray:
        scores = np.zeros(candidates.shape, np.float32)
        for rows, block in self.blocks(queries):
            offsets, items = np.arange(len(rows) + 1) * candidates.shape[1], candidates[rows].astype(np.int32).ravel()
            scores[rows] = self.logits(block).at(offsets, items).reshape(len(rows), -1)
        return scores

    def explain(self, query: Queries, items: np.ndarray, name_of: Callable[[int], str]) -> list[Explanation]:
        batch = Batch.of(query, self._device)
        with limited_threads(), torch.inference_mode():
            return self.network.explain(batch, self.table, batch.tensor(items.astype(np.int64)))

    def blocks(self, queries: Queries) -> Iterator[tuple[np.ndarray, Queries]]:
        """The non-empty rows, as many at a time as `logits` should be given."""
        answerable = queries.lengths.nonzero()[0]
        cells = _BLOCK_CELLS if self._device.type == "cpu" else _GPU_BLOCK_CELLS
        height = _INDEXED_HEIGHT if self.approximate else min(max(cells // len(self.table.vectors), 16), 1024)
        for start in range(0, len(answerable), height):
            rows = answerable[start : start + height]
            yield rows, queries if len(rows) == len(queries) else queries.take(rows)

    def logits(self, block: Queries) -> AllLogits | Shortlisted:
        if self.index is not None:
            return Shortlisted(self.products(block), self.index)
        with limited_threads(), torch.inference_mode():
            return AllLogits(self.network.logits(Batch.of(block, self._device), self.table))

    def products(self, block: Queries) -> Products:
        """For a network that has no `logits` of its own."""
        with limited_threads(), torch.inference_mode():
            return Products.of(self.network(Batch.of(block, self._device)), self.table)

    def _indexed(self, data: TrainingData) -> Self:
        """Builds the index where one is wanted. It is tuned on the newest cases, which are the most like later ones."""
        wanted = (
            data.sizes.items >= approximate.LEAST_ITEMS
            if self.config.approximate == "auto"
            else self.config.approximate
        )
        if wanted and type(self.network).logits is Network.logits:
            cases = data.validation or data.newest(_TUNING_EVENTS).cases
            queries = cases.sample(_TUNING_CASES).prefixes.queries(self.config.max_length)
            if len(rows := queries.lengths.nonzero()[0]):
                self.index, self.notes["index_recall"] = tuned_index(self.products(queries.take(rows)), self.table)
        return self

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
        tensors |= {name: tensor for name, tensor in vars(self.table).items() if isinstance(tensor, torch.Tensor)}
        arrays = {name: tensor.numpy(force=True) for name, tensor in tensors.items()}
        parts = {} if self.index is None else {"index": self.index.state()}
        return State({"sizes": list(self.network.sizes), "notes": self.notes}, arrays, parts)

    @classmethod
    def restore(cls, state: State, config: Any) -> Self:
        tensors = {name: torch.from_numpy(array) for name, array in state.arrays.items()}
        with torch.random.fork_rng(devices=[]), Embedding.left_unfilled():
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
        table = ItemTable(tensors["vectors"], *map(tensors.get, ("bias", "codes", "steps")))
        scorer = cls(network, state.values["notes"], table)
        scorer.index = approximate.VectorIndex.restore(state.parts["index"]) if "index" in state.parts else None
        return scorer


@cache
def scorer_for(network: type[Network]) -> type[NetworkScorer]:
    attributes = {"network_class": network, "Config": network.Config, "needs_users": network.needs_users}
    attributes["explains"] = network.explain is not Network.explain
    return type(f"{network.__name__}Scorer", (NetworkScorer,), attributes | {"__doc__": network.__doc__})


def _learned(network: Network) -> dict[str, torch.Tensor]:
    moments = {name: module.moments for name, module in network.named_modules() if isinstance(module, Embedding)}
    return {name: weight.data for name, weight in network.named_parameters()} | moments
