"""Connecting to Ray: starting it on loopback or joining a cluster, with usage statistics off."""

import logging
import os
import socket
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

from ..errors import InputError, UnavailableError, first_line, require_extra

LOCAL = "local"
_CONNECT_TIMEOUT_SECONDS = 8
_HTTP2_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes([0, 0, 0, 4, 0, 0, 0, 0, 0])
_QUIET_ENVIRONMENT = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0"}
_INIT_OPTIONS: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}


@contextmanager
def connected(address: str) -> Iterator[None]:
    """Connect to Ray for the length of the block. A connection that the caller has made is used, and left open."""
    with mock.patch.dict(os.environ, _QUIET_ENVIRONMENT):
        with require_extra("ray", "Running on Ray"):
            import ray
            import ray.data

        if ray.is_initialized():
            yield
            return
        # A thread of Ray's that outlives the connection would start a new one, with Ray's own defaults.
        ray._private.auto_init_hook.enable_auto_connect = False
        # Ray sends an uncaught error to the cluster, which hangs once that is gone.
        hook = sys.excepthook
        try:
            _connect(address)
            yield
        finally:
            ray.shutdown()
            sys.excepthook = hook


def _connect(address: str) -> None:
    """Start a local Ray or join the cluster at `address`. Ray's errors become an `UnavailableError`."""
    import ray

    try:
        if address == LOCAL:
            # Lance warns of every fork, but these only start Ray's own programs.
            with on_loopback(), warnings.catch_warnings(action="ignore"):
                ray.init(LOCAL, include_dashboard=False, **_INIT_OPTIONS)
            return
        check_reachable(ray._private.services.canonicalize_bootstrap_address(address) if address == "auto" else address)
        ray.init(address, **_INIT_OPTIONS)
    except InputError:
        raise
    except Exception as error:  # Ray has many kinds
        raise UnavailableError(f"Cannot use Ray ({address}): {first_line(error)}. Check it with: ray status") from error


@contextmanager
def on_loopback() -> Iterator[None]:
    """Make the Ray nodes that start within the block listen on loopback only, and run no dashboard."""
    from ray._private import node, ray_constants

    with (
        # Ray's only switch for not listening on every interface.
        mock.patch.dict(os.environ, {**_QUIET_ENVIRONMENT, ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0"}),
        mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        # That process asks the clouds' metadata services where it runs, even with usage statistics off.
        mock.patch.object(node.Node, "start_api_server"),
    ):
        yield


def check_reachable(address: str | None) -> None:
    """Check that a gRPC server answers at HOST:PORT. Ray itself would retry for many minutes."""
    host, _, port = (address or "").rpartition(":")
    if not host or not port.isdecimal() or "/" in host:
        raise InputError(
            "Give the Ray cluster's address as HOST:PORT, as `ray start --head` prints it, or as auto on one of its "
            "running nodes. Ray Data does not work through ray://."
        )
    try:
        with socket.create_connection((host.strip("[]"), int(port)), _CONNECT_TIMEOUT_SECONDS) as connection:
            connection.sendall(_HTTP2_PREFACE)
            if connection.recv(9)[3:4] != b"\x04":
                raise OSError("something else listens there")
    except (OSError, OverflowError) as error:
        raise UnavailableError(
            f"The Ray cluster at {address} does not answer ({first_line(error)}). Start it, or leave the address out "
            "to run on this machine. Finished work is kept, and the same command goes on from it."
        ) from error
