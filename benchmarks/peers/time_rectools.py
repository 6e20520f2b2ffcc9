"""RecTools' SASRec, through its own `fit`."""

from typing import Any

import pandas as pd
from pytorch_lightning import Callback, Trainer
from rectools import Columns
from rectools.dataset import Dataset
from rectools.models import SASRecModel

from benchmarks.timing import StepClock, answer


class _Timer(Callback):
    def __init__(self) -> None:
        self.clock = StepClock()

    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, batch: Any, number: int) -> None:
        trainer.should_stop = self.clock.tick(int(batch["y"].count_nonzero()))


def cpu_trainer() -> Trainer:
    quiet = {
        "logger": False,
        "enable_progress_bar": False,
        "enable_checkpointing": False,
        "enable_model_summary": False,
    }
    return Trainer(accelerator="cpu", max_epochs=100, callbacks=[_Timer()], **quiet)


def train(events: str, cases_a_step: int, settings: dict[str, Any]) -> dict[str, Any]:
    table = pd.read_csv(events).set_axis([Columns.User, Columns.Item], axis=1)
    table[Columns.Datetime], table[Columns.Weight] = pd.to_datetime(table.index, unit="s"), 1.0
    cases_a_session = len(table) / table[Columns.User].nunique() - 1  # its batches are counted in sessions
    model = SASRecModel(batch_size=round(cases_a_step / cases_a_session), get_trainer_func=cpu_trainer, **settings)
    timer = next(each for each in model.fit(Dataset.construct(table)).fit_trainer.callbacks if isinstance(each, _Timer))
    return timer.clock.figures()


if __name__ == "__main__":
    answer(train)
