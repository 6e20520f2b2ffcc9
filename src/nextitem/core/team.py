"""The processes that `torchrun` starts to train one model together."""

import os
from typing import NamedTuple


class Team(NamedTuple):
    """As one of its members sees it. The first one leads: it reports, and it writes the files."""

    size: int = 1
    rank: int = 0
    local_rank: int = 0  # among those on its machine

    @classmethod
    def launched(cls) -> Team:
        if "TORCHELASTIC_RUN_ID" not in os.environ:
            return cls()
        return cls(*(int(os.environ[name]) for name in ("WORLD_SIZE", "RANK", "LOCAL_RANK")))

    @property
    def leads(self) -> bool:
        return self.rank == 0
