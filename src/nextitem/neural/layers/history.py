"""The users' earlier sessions, as part of a network."""

from functools import cached_property

from nextitem.core.history import Past, UserHistory
from nextitem.core.sessions import Sessions
from nextitem.neural.batch import Batch
from nextitem.neural.layers.host import HostArrays


class History(HostArrays):
    """A network calls `remember` in its `prepare`. Calling the module then gives the `Past` of a batch's rows."""

    def __init__(self) -> None:
        super().__init__("offsets", "items", "users", "times", "rows", "ends", "keys")

    def remember(self, training: Sessions) -> None:
        self.store(UserHistory.of(training).to_arrays())
        self.__dict__.pop("known", None)

    @cached_property
    def known(self) -> UserHistory:
        arrays = self.arrays()
        if not len(arrays["times"]):
            del arrays["times"]
        return UserHistory.from_arrays(arrays)

    def forward(self, batch: Batch) -> Past:
        """In training mode the rows must be of remembered sessions, and each sees only those before its own."""
        return self.known.before(batch.queries, training=self.training)
