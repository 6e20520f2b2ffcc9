"""Data-parallel training: each member of a team takes a share of every batch, and all apply the mean gradient."""

import atexit
import os

import numpy as np
import torch
from torch import Tensor, distributed

from nextitem.core.errors import NextItemError
from nextitem.core.sessions import Cases
from nextitem.core.team import Team
from nextitem.neural.network import Network


def join(team: Team, device: torch.device, key: str) -> None:
    """Waits for the other members. `key` stands for the data, the settings and the seed, on which all must agree."""
    if team.size == 1:
        return
    if not distributed.is_initialized():
        # torchrun's store outlives a restart, and still holds the addresses of the processes that died.
        store, *_ = next(distributed.rendezvous("env://"))
        store = distributed.PrefixStore(f"attempt {os.environ['TORCHELASTIC_RESTART_COUNT']}", store)
        backend = "gloo" if device.type == "cpu" else "cpu:gloo,cuda:nccl"
        distributed.init_process_group(backend, store=store, rank=team.rank, world_size=team.size)
        atexit.register(distributed.destroy_process_group)
    keys = [key] * team.size
    distributed.all_gather_object(keys, key)
    if len(set(keys)) > 1:
        raise NextItemError(
            "The processes that torchrun started differ in their log, settings, seed or release of nextitem. "
            "Give every machine the same."
        )


def leaders[Value](value: Value, team: Team) -> Value:
    """The leader's `value`, for all. Whatever steers training goes through here, since machines round differently."""
    box = [value]
    if team.size > 1:
        distributed.broadcast_object_list(box, 0)
    return box[0]


def share_of(cases: Cases, team: Team) -> Cases:
    """Whole sessions, so that a network can still read each in one pass."""
    own = np.flatnonzero(np.unique(cases.prefixes.rows, return_inverse=True)[1] % team.size == team.rank)
    return cases[own] if len(own) else cases


@torch.no_grad()
def average(network: Network, loss: Tensor) -> Tensor:
    """Replaces the gradients by the team's means, and gives the mean loss. Of a table, only touched rows travel."""
    size, rank = distributed.get_world_size(), distributed.get_rank()
    tables, shared = network.tables_and_shared()
    touched = [table.take_rows() for table in tables]

    counts = loss.new_zeros(len(tables), size)  # exact up to 2²⁴ rows, and so they can ride with the gradients
    counts[:, rank] = torch.tensor([len(rows) for rows, _ in touched])
    used = loss.new_tensor([weight.grad is not None for weight in shared])
    gradients = [torch.zeros_like(weight) if weight.grad is None else weight.grad for weight in shared]
    parts = [counts, used, loss / size, *(gradient / size for gradient in gradients)]
    flat = torch.cat([part.reshape(-1) for part in parts])
    distributed.all_reduce(flat)
    counts, used, loss, *gradients = flat.split([part.numel() for part in parts])
    for weight, gradient, is_used in zip(shared, gradients, used.tolist(), strict=True):
        weight.grad = gradient.view_as(weight) if is_used else None

    for table, (rows, gradient), heights in zip(tables, touched, counts.view(-1, size).long().tolist(), strict=True):
        if max(heights):
            own = gradient.new_zeros(max(heights), 1 + gradient.shape[1])  # each row's number, bit for bit, leads it
            own[: len(rows), 0], own[: len(rows), 1:] = rows.int().view(torch.float32), gradient / size
            everyones = [torch.empty_like(own) for _ in heights]
            distributed.all_gather(everyones, own)
            table.touched = [
                (theirs[:height, 0].contiguous().view(torch.int32).long(), theirs[:height, 1:])
                for theirs, height in zip(everyones, heights, strict=True)
            ]
    return loss[0]
