"""RecBole's sequential models, through its own data loader and trainer."""

import itertools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from recbole.config import Config
from recbole.data import create_dataset
from recbole.data.dataloader import TrainDataLoader
from recbole.data.interaction import Interaction
from recbole.trainer import Trainer
from recbole.utils import get_model

from benchmarks.timing import StepClock, answer, latency

# RecBole copies every prefix one by one before it trains. A step costs the same after a sample of the sessions, as
# long as the catalogue is whole.
_SESSIONS = 10_000


def _prepare(model: str, events: str, settings: dict[str, Any]) -> tuple[Config, Any]:
    table, folder = pd.read_csv(events), Path("sample")
    sample = table[table["session"].isin(table["session"].drop_duplicates().sample(_SESSIONS, random_state=0))]
    folder.mkdir(exist_ok=True)
    sample.to_csv(
        folder / "sample.inter", sep="\t", index_label="timestamp:float", header=["user_id:token", "item_id:token"]
    )
    table["item"].drop_duplicates().to_csv(folder / "sample.item", index=False, header=["item_id:token"])
    fixed = {
        "data_path": ".",
        "load_col": {"inter": ["user_id", "item_id", "timestamp"], "item": ["item_id"]},
        "eval_args": {"split": {"RS": [0.98, 0.01, 0.01]}, "group_by": "none", "order": "TO", "mode": "full"},
        "train_neg_sample_args": None,
        "use_gpu": False,
    }
    config = Config(model=model, dataset="sample", config_dict=fixed | settings)
    return config, create_dataset(config).build()[0]


def train(model: str, events: str, settings: dict[str, Any]) -> dict[str, Any]:
    config, dataset = _prepare(model, events, settings)
    loader, clock = TrainDataLoader(config, dataset, None, shuffle=True), StepClock()

    def batches() -> Iterator[Interaction]:
        for batch in itertools.chain.from_iterable(itertools.repeat(loader)):
            yield batch
            if clock.tick(len(batch)):
                return

    Trainer(config, get_model(model)(config, dataset))._train_epoch(batches(), 0)
    return clock.figures() | {"items": dataset.item_num - 1}


def recommend(model: str, events: str, settings: dict[str, Any], requests: str) -> dict[str, Any]:
    """Ids in and ids out, by the shortest way that RecBole has: no padding, and no search for a stored session."""
    config, dataset = _prepare(model, events, settings)
    network = get_model(model)(config, dataset).eval()

    @torch.inference_mode()
    def call(session: list[str]) -> object:
        items = torch.from_numpy(dataset.token2id("item_id", session))[None]
        scores = network.full_sort_predict(
            Interaction({"item_id_list": items, "item_length": torch.tensor([len(session)])})
        )
        best = scores[0].topk(20)
        return dataset.id2token("item_id", best.indices), best.values.tolist()

    return latency(call, json.loads(Path(requests).read_text()))


if __name__ == "__main__":
    answer(train, recommend)
