"""Connects to a Ray cluster, or starts one here, and works out what fits on it."""

import contextlib
import dataclasses
import logging
import os
import secrets
import signal
import socket
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from acmelite.errors import ConfigError
from acmelite.launch.program import Resources
from acmelite.system import activity, extras, interrupts

_CONNECT_SECONDS = 5.0
_ALWAYS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # It would upload the working directory, runs and all.
}


@dataclasses.dataclass
class Host:
    identity: str
    address: str
    cpus: float
    gpus: float

    def take(self, wanted: Resources) -> bool:
        fits = wanted.cpus <= self.cpus + 1e-6 and wanted.gpus <= self.gpus + 1e-6
        self.cpus, self.gpus = self.cpus - fits * wanted.cpus, self.gpus - fits * wanted.gpus
        return fits


def amounts(cpus: float, gpus: float) -> str:
    return f"{cpus:g} CPU{'s' * (cpus != 1)}" + f" and {gpus:g} GPU{'s' * (gpus != 1)}" * (gpus > 0)


@dataclasses.dataclass
class Cluster:
    ray: Any
    variables: dict[str, str]  # For the nodes' processes.

    def hosts(self) -> list[Host]:
        """With all that they have, used or not. The launching host comes first."""
        own = self.ray.get_runtime_context().get_node_id()
        hosts = [
            Host(n["NodeID"], n["NodeManagerAddress"], *_amounts_in(n["Resources"]))
            for n in self.ray.nodes()
            if n["Alive"]
        ]
        return sorted(hosts, key=lambda host: host.identity != own)

    def free(self) -> tuple[float, float]:
        return _amounts_in(self.ray.available_resources())

    def seats(self, nodes: Mapping[str, Resources]) -> dict[str, Host | None]:
        """A host for each node, if the cluster were idle: GPUs first, and else in order."""
        hosts, seats = self.hosts(), {}
        for label in sorted(nodes, key=lambda x: (not nodes[x].near_launcher, -nodes[x].gpus)):
            seats[label] = next((host for host in hosts if host.take(nodes[label])), None)
        return seats


def _amounts_in(resources: Mapping[str, float]) -> tuple[float, float]:
    return resources.get("CPU", 0), resources.get("GPU", 0)


@contextlib.contextmanager
def _variables(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


def _private_cluster(home: str) -> dict[str, str]:
    """Keeps a cluster on loopback, behind a token of its own.

    Ray asks the clouds' metadata addresses where it is, even with statistics off, unless the home
    folder has this file.
    """
    Path(home, "ray_bootstrap_config.yaml").write_text("{}")
    return {
        "HOME": home,
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": os.environ.get("RAY_AUTH_TOKEN") or _TOKEN,
    }


_TOKEN = secrets.token_hex(32)  # Ray reads it once per process.


def _check_reachable(address: str) -> None:
    """Ray itself would try for minutes."""
    host, _, port = address.rpartition(":")
    cure = "Give the host:port that `ray start --head` printed, or auto on a host of the cluster."
    if "://" in address or not port.isdigit() or int(port) > 65535:
        raise ConfigError(f"ray_address={address!r} is not valid. {cure}")
    try:
        socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
    except OSError as error:
        raise ConfigError(f"No Ray cluster answers at {address}: {error}. {cure}") from None


def _initialise(ray: Any, address: str | None, options: Mapping[str, Any]) -> None:
    handler = signal.getsignal(signal.SIGTERM)
    try:
        with activity.doing("connecting to Ray"), interrupts.interruptible():
            ray.init(address or "local", logging_level=logging.ERROR, **options)
    except Exception as error:
        cure = "Start acmelite on a host of the cluster, with its RAY_AUTH_TOKEN."
        raise ConfigError(f"Ray did not start: {error} {cure * bool(address)}") from error
    finally:
        with contextlib.suppress(ValueError):  # Off the main thread, Ray has set none.
            signal.signal(signal.SIGTERM, handler)


@contextlib.contextmanager
def connected(address: str | None, local_cpus: int) -> Iterator[Cluster]:
    """The cluster that this process has joined already, the one at `address`, or a new one."""
    with contextlib.ExitStack() as stack:
        variables, options, own = dict(_ALWAYS), {}, {}
        if address is None:
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="acmelite-"))
            variables |= _private_cluster(folder)
            own = {"HOME": os.path.expanduser("~")}
            options = {
                "num_cpus": local_cpus,
                "include_dashboard": False,
                "_node_ip_address": "127.0.0.1",
            }
        elif address != "auto":
            _check_reachable(address)
        with _variables(variables):
            ray = extras.load("ray", "The Ray launcher", "ray")
            if ray.is_initialized():
                own = {}
            else:
                stack.callback(ray.shutdown)
                _initialise(ray, address, options)
        yield Cluster(ray, own)
