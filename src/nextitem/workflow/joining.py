"""Starts or joins a Ray cluster, in such a way that Ray contacts nothing else.

Several of Ray's defaults have no public switch, so they are patched for the length of `ray.init`. A release that
lacks one of those names fails here, before anything is started.
"""

import logging
import os
import secrets
import signal
import socket
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from importlib.util import find_spec
from typing import Any
from unittest.mock import patch
from urllib.parse import urlsplit

import psutil

from nextitem.core.errors import NextItemError

_LOOPBACK = "127.0.0.1"
_CONNECT_SECONDS = 3
_LONGEST_TEMPORARY_PATH = 25  # Ray's sockets lie 80 characters deeper, and their paths may have 103
_REMEDY = "Give HOST:PORT as `ray start --head` printed it, or --ray local for a cluster on this machine."


def check_address(address: str) -> None:
    """Refuses at once what Ray would try again for minutes."""
    if find_spec("ray") is None:
        raise NextItemError("--ray needs Ray. Run `pip install '.[ray]'`, or leave --ray out.")
    if _is_connected():
        if address != "auto":
            raise NextItemError('This process has already called ray.init(). Give ray="auto" to use that cluster.')
        return
    if address == "local":
        return
    if address != "auto":
        try:
            socket.create_connection(_host_and_port(address), _CONNECT_SECONDS).close()
        except (OSError, UnicodeError) as error:
            raise NextItemError(f"No Ray cluster answers at {address}: {error}. {_REMEDY}") from None
        if address.startswith("ray://"):  # Ray Client, which works from outside the cluster
            return
    clusters = _clusters_here()
    if not clusters:
        raise NextItemError(
            "No Ray node runs on this machine. Run the command on one of the cluster's machines, add this one with "
            "`ray start --address HOST:PORT`, or give --ray local."
        )
    # A host has many names, but the port tells the cluster from its dashboard and from other servers.
    if address != "auto" and _host_and_port(address)[1] not in [_host_and_port(each)[1] for each in clusters]:
        raise NextItemError(f"This machine's Ray cluster is not at {address}. Give --ray {clusters[0]}.")


@contextmanager
def joined(address: str, gpus: bool = False) -> Iterator[None]:
    """A connection that the caller made is used as it is, and stays open."""
    check_address(address)
    if _is_connected():
        yield
        return
    import ray

    with ExitStack() as stack:
        stack.enter_context(redirect_stdout(sys.stderr))  # Ray announces a worker's death where the results go.
        if threading.current_thread() is threading.main_thread():  # Ray leaves a handler of its own behind.
            stack.callback(signal.signal, signal.SIGTERM, signal.getsignal(signal.SIGTERM) or signal.SIG_DFL)
        options = stack.enter_context(_private(gpus)) if address == "local" else {}
        stack.callback(ray.shutdown, wait_for_processes=True)
        with _keeping_to_itself():
            try:
                ray.init(address, log_to_driver=False, logging_level=logging.ERROR, **options)
            except Exception as error:  # of many types, among them a bare Exception
                if address == "local":
                    raise NextItemError(
                        f"Ray did not start. Leave --ray out to do without. Ray says: {error}"
                    ) from error
                raise NextItemError(f"Cannot join a Ray cluster at {address}. {_REMEDY} Ray says: {error}") from error
        yield


def _is_connected() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


def _clusters_here() -> list[str]:
    """The addresses of the clusters that have a node on this machine."""
    flag, processes = "--gcs-address=", psutil.process_iter(["name", "cmdline"])
    nodes = (each.info["cmdline"] or [] for each in processes if each.info["name"] in ("raylet", "raylet.exe"))
    return [word.removeprefix(flag) for words in nodes for word in words if word.startswith(flag)]


def _host_and_port(address: str) -> tuple[str, int]:
    try:
        parts = urlsplit(address if str(address).startswith("ray://") else f"//{address}")
        if parts.hostname and parts.port and not parts.path:
            return parts.hostname, parts.port
    except ValueError:
        pass
    raise NextItemError(f"{address!r} is not the address of a Ray cluster. {_REMEDY}")


@contextmanager
def _keeping_to_itself() -> Iterator[None]:
    constants = {
        # Otherwise Ray swaps a loopback address for the one that routes to 8.8.8.8, and listens on every interface.
        "ENABLE_RAY_CLUSTER": False,
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": False,  # It uploads the working directory, logs and all.
    }
    with (
        patch.multiple("ray._private.ray_constants", **constants),  # type: ignore[call-overload]
        # This process asks three clouds' metadata addresses where it is, even with dashboard and usage reports off.
        patch("ray._private.node.Node.start_api_server"),
        patch("ray._private.node.Node.start_monitor"),  # the autoscaler, which has nothing to scale
    ):
        yield


@contextmanager
def _private(gpus: bool) -> Iterator[dict[str, Any]]:
    """The environment and the options of a cluster on this machine."""
    variables = {
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # ENABLE_RAY_CLUSTER for the other processes, on Linux too
        "RAY_AUTH_MODE": "token",  # Without one, any user of this machine could run code in the cluster.
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_enable_worker_prestart": "0",  # Tasks name an environment, so those workers would stay idle.
        "RAY_prestart_worker_first_driver": "0",
        "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
    }
    parent = None if len(tempfile.gettempdir()) <= _LONGEST_TEMPORARY_PATH or os.name == "nt" else "/tmp"
    try:
        with (
            tempfile.TemporaryDirectory(prefix="ray-", dir=parent, ignore_cleanup_errors=True) as folder,
            patch.dict(os.environ, variables),
        ):
            _read_environment()
            yield {
                "_node_ip_address": _LOOPBACK,
                "_temp_dir": folder,
                "include_dashboard": False,
                "num_gpus": None if gpus else 0,
                "resources": {"TPU": 0},  # Having found one, Ray would ask Google's metadata address about it.
            }
    finally:
        _read_environment()


def _read_environment() -> None:
    """Ray's compiled part keeps the settings and the token that it saw first."""
    from ray._raylet import AuthenticationTokenLoader, Config  # type: ignore[attr-defined]

    Config.initialize("")
    AuthenticationTokenLoader.instance().reset_cache()
