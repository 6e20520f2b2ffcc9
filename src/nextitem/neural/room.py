"""What training a network takes, which nearly all goes with the size of its item table."""

from typing import Any

import torch

from nextitem.core.capacity import Need, spelled
from nextitem.core.errors import NextItemError
from nextitem.core.scorer import Sizes
from nextitem.neural.network import Network

_TABLE_COPIES = 5  # the weights, two snapshots, and what ranking makes of them
_BYTES_AN_EVENT = 30
_MOST_SWEPT_BYTES = 1e9  # by a step on a CPU, where an epoch would then take hours


def need(network: type[Network], config: Any, sizes: Sizes, events: int) -> Need:
    table, copies = 4 * config.dim * sizes.items, _TABLE_COPIES + network.sweeps(config)
    return Need(memory=copies * table + _BYTES_AN_EVENT * min(events, config.max_events), file=2 * table)


def check_sweeps(network: type[Network], config: Any, sizes: Sizes, device: torch.device) -> None:
    swept = 4 * config.dim * sizes.items * network.sweeps(config)
    if device.type == "cpu" and swept > _MOST_SWEPT_BYTES:
        raise NextItemError(
            f"{network.__name__} works on all {sizes.items:,} items in every step, which would take about "
            f"{spelled(swept)} each time, and the limit on a CPU is {spelled(_MOST_SWEPT_BYTES)}. Use --set "
            f"dim={int(config.dim * _MOST_SWEPT_BYTES / swept)}, or a GPU, or a model whose steps touch few items: "
            "attention, gru4rec, or gcegnn with l2=0."
        )
