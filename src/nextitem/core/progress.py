"""How long jobs report where they are. The base class is silent."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Progress:
    def say(self, message: str) -> None:
        """A line that stays on the screen."""

    def validated(self, quality: float) -> None:
        """A network's validation NDCG@20 after an epoch. Raising an error here ends the training."""

    @contextmanager
    def task(self, name: str, total: int) -> Iterator[Callable[[int], None]]:
        """Yields a function that is to be called with each amount of work done."""
        yield lambda amount: None


class TerminalProgress(Progress):
    """Messages, and a bar with the time left, on standard error."""

    def __init__(self) -> None:
        from rich.console import Console

        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False)

    def say(self, message: str) -> None:
        self._console.print(message, soft_wrap=True)

    @contextmanager
    def task(self, name: str, total: int) -> Iterator[Callable[[int], None]]:
        from rich import progress

        bar = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeRemainingColumn(),
            progress.TextColumn("left"),
            console=self._console,
            transient=True,
            refresh_per_second=4,
            disable=not self._console.is_terminal,
        )
        with bar:
            task = bar.add_task(name, total=total)
            yield lambda amount: bar.advance(task, amount)


def progress_for(choice: bool | Progress) -> Progress:
    return choice if isinstance(choice, Progress) else TerminalProgress() if choice else Progress()
