"""Where a long fit keeps its place. The base class keeps nothing."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from nextitem.core.scorer import State


class Checkpoints:
    def due(self) -> bool:
        """Whether enough work has been done since the last `save` to pay for another."""
        return False

    def save(self, key: str, state: "State") -> None:
        """`key` stands for all that the fit depends on."""

    def load(self, key: str) -> "State | None":
        return None

    def clear(self) -> None:
        """For when the result is safe."""
