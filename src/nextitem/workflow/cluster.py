"""Tasks on a Ray cluster. All that they need goes with them, so no file system has to be shared."""

import io
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr
from typing import Any, NamedTuple

import numpy as np

from nextitem import plugins
from nextitem.core.errors import NextItemError
from nextitem.registry import model_class, plugin_of
from nextitem.workflow.joining import check_address, joined

_TRIES = 3
DIED = f"Its Ray worker died {_TRIES} times, as it does when memory runs out."
FEWER_AT_ONCE = "Try more --threads, so that fewer run on each machine, or smaller settings."


class _Task(NamedTuple):
    tag: Any
    model: str
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    tries: int = 1


def family_of(model: str) -> str:
    """Families get processes of their own, as the libraries that one loads would count toward the next one's memory."""
    return model_class(model).__module__.rpartition(".")[0]


def is_only_here(model: str) -> bool:
    """A model that a script or a notebook registered is unknown to other processes."""
    plugin = plugin_of(model)
    return plugin is not None and not plugin.portable


def check_cluster(address: str, device: str = "auto", model: str | None = None) -> None:
    """For the start of a job, before its log is read."""
    if device not in ("auto", "cpu", "cuda"):
        raise NextItemError(f"Ray chooses each run's GPU, so with --ray the device is cpu or cuda, not {device!r}.")
    if model is not None and is_only_here(model):
        raise NextItemError(
            f"Ray's workers cannot find {model}, which this process registered. Put it in a file, and name that in "
            f"{plugins.VARIABLE}."
        )
    check_address(address)


@contextmanager
def cluster_at(address: str, threads: int | None = None, device: str = "auto") -> Iterator[Cluster]:
    """Each task gets `threads` cores, by default one, and a GPU if the device is cuda."""
    with joined(address, gpus=device == "cuda"):
        cluster = Cluster(threads or 1, "cuda" if device == "cuda" else "cpu")
        try:
            yield cluster
        finally:
            cluster.cancel()


class Cluster:
    """Its length is the number of tasks that were started and have not been collected."""

    def __init__(self, threads: int, device: str) -> None:
        import ray

        self.threads, self.device = threads, device
        needs = {"CPU": threads} | ({"GPU": 1} if device == "cuda" else {})
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        self.slots = sum(min(int(node.get(name, 0) // count) for name, count in needs.items()) for node in nodes)
        if not self.slots:  # Ray would wait for ever.
            wanted, remedy = (" and a GPU", ", choose --device cpu") if "GPU" in needs else ("", "")
            raise NextItemError(
                f"No machine of the Ray cluster has {threads} {'core' if threads == 1 else 'cores'}{wanted}. "
                f"Lower --threads{remedy}, or add such a machine."
            )
        # Ray's own retries have no limit for a task that it killed for lack of memory.
        self._remote = ray.remote(num_cpus=threads, num_gpus=needs.get("GPU", 0), max_retries=0)(_call)
        self._running: dict[Any, _Task] = {}

    def __len__(self) -> int:
        return len(self._running)

    def share(self, data: bytes | np.ndarray) -> Any:
        """An argument that travels to each machine once, and reaches a task as a read-only array of bytes."""
        import ray

        return ray.put(np.frombuffer(data, np.uint8))

    def start(self, tag: Any, model: str, function: Callable[..., Any], *arguments: Any) -> None:
        self._start(_Task(tag, model, function, arguments))

    def collect(self) -> tuple[Any, Any]:
        """The tag and the result of the next task to end. The result is None if its workers kept dying."""
        import ray

        while True:
            [ended], _ = ray.wait(list(self._running))
            task = self._running.pop(ended)
            try:
                result, printed = ray.get(ended)
            except ray.exceptions.RayTaskError as error:
                if isinstance(error.cause, NextItemError):
                    raise NextItemError(f"On a Ray worker: {error.cause}") from None
                raise NextItemError(
                    f"A Ray worker failed with {error.cause!r}. Check that every machine has this release of nextitem."
                ) from error
            except ray.exceptions.RayError:
                if task.tries == _TRIES:
                    return task.tag, None
                self._start(task._replace(tries=task.tries + 1))
            else:
                print(printed, end="", file=sys.stderr)
                return task.tag, result

    def cancel(self) -> None:
        import ray

        while self._running:
            ray.cancel(self._running.popitem()[0], force=True)

    def _start(self, task: _Task) -> None:
        # Ray uses a worker again only for tasks with the same variables.
        variables = {"NEXTITEM_FAMILY": family_of(task.model), plugins.VARIABLE: os.environ.get(plugins.VARIABLE, "")}
        remote = self._remote.options(runtime_env={"env_vars": variables})
        self._running[remote.remote(task.function, *task.arguments)] = task


def _call(function: Callable[..., Any], *arguments: Any) -> tuple[Any, str]:
    """Warnings and tracebacks come back too, since the worker's log may be on another machine."""
    with redirect_stderr(io.StringIO()) as printed:
        return function(*arguments), printed.getvalue()
