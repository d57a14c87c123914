"""The connection to a Ray cluster, or to one that is started on this machine for the purpose."""

import importlib
import logging
import os
import secrets
import signal
import site
import socket
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import lightning_rl
from lightning_rl.core.errors import UsageError

LOCAL = "local"
_SECONDS_TO_CONNECT = 5
# It spares the user a file at home. Ray reads it once, so a process's clusters must share it.
_TOKEN = secrets.token_hex(32)


@contextmanager
def connected(key: str, address: str, variables: Iterable[str] = ()) -> Iterator[Any]:
    """Yield the module `ray`. A connection that the program has made itself is used as it is.

    The workers get the user's modules, and those of this process's `variables` that are named.
    """
    try:
        ray = importlib.import_module("ray")
    except ImportError as error:
        raise UsageError(f"{key} needs the 'ray' extra. Install it: pip install ray") from error
    if ray.is_initialized():
        yield ray
        return
    shared = {name: os.environ[name] for name in variables if name in os.environ}
    with ExitStack() as opened:
        if address == LOCAL:
            opened.enter_context(kept_private())
            path = os.pathsep.join(map(os.path.abspath, sys.path))
            opened.enter_context(patch.dict(os.environ, PYTHONPATH=path))
            options: dict[str, Any] = {"include_dashboard": False}
        else:
            _require_listener(key, address)
            options = {"runtime_env": {"py_modules": _users_modules(), "env_vars": shared}}
        opened.callback(ray.shutdown)
        try:
            with _keeping_sigterm():
                ray.init(address, logging_level=logging.ERROR, **options)
        except Exception as error:
            raise UsageError(f"{key}={address} cannot be used: {_in_one_line(error)}") from error
        yield ray


@contextmanager
def kept_private() -> Iterator[None]:
    """A cluster that is started within this block listens on loopback, and contacts nobody.

    Ray has no public switch for either. On Linux it listens on the machine's network address. And
    its API server asks the clouds' metadata services where it is, even with statistics turned off.
    """
    variables = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
    variables["RAY_AUTH_TOKEN"] = os.environ.get("RAY_AUTH_TOKEN") or _TOKEN
    with (
        patch.dict(os.environ, variables),
        patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        patch("ray._private.node.Node.start_api_server"),
    ):
        yield


def _require_listener(key: str, address: str) -> None:
    """Ray itself would keep trying for minutes."""
    host, _, port = address.rpartition(":")
    try:
        socket.create_connection((host.strip("[]"), int(port)), _SECONDS_TO_CONNECT).close()
    except OSError as error:
        raise UsageError(
            f"{key}={address} cannot be reached: {error}. Give the address that `ray start --head` "
            f"has printed, or {LOCAL}."
        ) from error


@contextmanager
def _keeping_sigterm() -> Iterator[None]:
    """Ray's handler would end the program, where ours lets the run save first."""
    handler = signal.getsignal(signal.SIGTERM)
    yield
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, handler)


def _users_modules() -> list[str]:
    """Return the files and folders of the imported modules that are not installed."""
    installed = (sys.prefix, sys.base_prefix, site.getusersitepackages(), *site.getsitepackages())
    places = [
        Path(place).absolute()
        for name, module in list(sys.modules.items())
        if "." not in name and name not in ("__main__", "__mp_main__", lightning_rl.__name__)
        if (spec := getattr(module, "__dict__", {}).get("__spec__")) is not None
        for place in spec.submodule_search_locations or [spec.origin] * spec.has_location
    ]
    own = [x for x in places if not any(map(x.is_relative_to, installed))]
    return sorted({str(x) for x in own if x.is_dir() or x.suffix == ".py"})


def other_version(version: str) -> UsageError | None:
    """On a node, return the refusal of a run that was started with another `version`."""
    if version == lightning_rl.__version__:
        return None
    return UsageError(
        f"The node {socket.gethostname()} has lightning-rl {lightning_rl.__version__}, but the run "
        f"was started with {version}. Install the same on every node."
    )


def cannot_start(error: Exception) -> UsageError:
    return UsageError(
        f"A worker cannot start on the cluster: {gist(error)} Install lightning-rl "
        f"{lightning_rl.__version__} on every node."
    )


def gist(error: Exception) -> str:
    """Ray's messages are long, and end in the cause."""
    return (str(error).strip().splitlines() or [type(error).__name__])[-1].strip()


def _in_one_line(error: Exception) -> str:
    return " ".join(str(error).split())
