"""Optuna's part in `tune`: which settings to try next, and when to give up on them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState

from nextitem.core.errors import NextItemError
from nextitem.core.space import Space, Span
from nextitem.studies.trials import Trial

_RANDOM_TRIALS = 6
_UNPRUNED_TRIALS, _UNPRUNED_EPOCHS = 4, 2
_DIGITS = 3
_DRAWS = 100


def parse_space(tables: Mapping[str, Any], prefix: str = "") -> Space:
    """From lists of values and tables with `low`, `high` and optionally `log`, which may be nested."""
    space = Space()
    for name, values in tables.items():
        if isinstance(values, Mapping) and {"low", "high"} <= values.keys() <= set(Span._fields):
            space[prefix + name] = Span(**values)
        elif isinstance(values, Mapping) and not values.keys() & set(Span._fields):
            space |= parse_space(values, f"{prefix}{name}.")
        elif isinstance(values, Span | list):
            space[prefix + name] = values
        else:
            raise NextItemError(
                f"Cannot search {prefix}{name} over {values!r}. Give a list such as [64, 128], or a range such as "
                "{ low = 0.001, high = 0.1, log = true }."
            )
    return space


class Proposal:
    """The settings of the next trial. They follow from the seed and the earlier trials, so resuming changes nothing.

    `pending` are the settings of the trials after `earlier`, whose outcomes it is not to wait for.
    """

    def __init__(
        self,
        space: Space,
        defaults: Mapping[str, Any],
        earlier: Sequence[Trial],
        seed: int,
        pending: Sequence[Mapping[str, Any]] = (),
    ) -> None:
        distributions = {name: _distribution(name, values) for name, values in space.items()}
        tried = [*(trial.settings for trial in earlier), *pending]
        with _quietly():
            study = optuna.create_study(
                direction="maximize",
                sampler=optuna.samplers.TPESampler(
                    n_startup_trials=_RANDOM_TRIALS, seed=(seed * 1_000_003 + len(tried)) % 2**32
                ),
                pruner=optuna.pruners.MedianPruner(_UNPRUNED_TRIALS, n_warmup_steps=_UNPRUNED_EPOCHS),
            )
            study.add_trials(_frozen(trial, distributions) for trial in earlier)
            self._trial, self.settings = study.ask(), {name: defaults[name] for name in space}
            for draw in range(_DRAWS):
                if self.settings not in tried:
                    break
                if draw:  # the sampler keeps to what has been tried
                    study.sampler = optuna.samplers.RandomSampler(draw)
                self._trial = study.ask(distributions)
                self.settings = {name: _rounded(value, space[name]) for name, value in self._trial.params.items()}
        self.is_new = self.settings not in tried

    def is_hopeless(self, curve: Sequence[float]) -> bool:
        """To be asked after each epoch."""
        self._trial.report(curve[-1], len(curve) - 1)
        return self._trial.should_prune()


@contextmanager
def _quietly() -> Iterator[None]:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(verbosity)


def _distribution(name: str, values: Span | list[Any]) -> BaseDistribution:
    try:
        if not isinstance(values, Span):
            return CategoricalDistribution(values)
        if isinstance(values.low, int) and isinstance(values.high, int):
            return IntDistribution(values.low, values.high, values.log)
        return FloatDistribution(*values)
    except ValueError, TypeError:
        raise NextItemError(
            f"Cannot search {name} from {values[0]!r} to {values[1]!r}. Give two numbers, the lower first, and above 0 "
            "for a log scale."
        ) from None


def _rounded(value: Any, values: Span | list[Any]) -> Any:
    if isinstance(values, Span) and isinstance(value, float):
        return min(max(float(f"{value:.{_DIGITS}g}"), values.low), values.high)
    return value


def _frozen(trial: Trial, distributions: Mapping[str, BaseDistribution]) -> optuna.trial.FrozenTrial:
    """The first trial's defaults may lie outside a space that the user gave. Optuna is told only of the others."""
    inside = {name: value for name, value in trial.settings.items() if _holds(distributions[name], value)}
    return optuna.trial.create_trial(
        # Optuna learns nothing from a failure, and would go on trying its neighbourhood.
        state=TrialState.COMPLETE if trial.state == "complete" else TrialState.PRUNED,
        value=trial.validation,
        params=inside,
        distributions={name: distributions[name] for name in inside},
        intermediate_values=dict(enumerate(trial.curve)),
    )


def _holds(distribution: Any, value: Any) -> bool:
    if isinstance(distribution, CategoricalDistribution):
        return value in distribution.choices
    is_whole = isinstance(distribution, IntDistribution)
    return isinstance(value, int if is_whole else int | float) and distribution.low <= value <= distribution.high
