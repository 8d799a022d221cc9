"""Connects to a Ray cluster, or starts one here, and works out what fits on it."""

import contextlib
import dataclasses
import logging
import os
import secrets
import signal
import socket
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from acmelite.errors import ConfigError
from acmelite.launch.program import Resources
from acmelite.system import accelerators, activity, extras, interrupts, variables

_CONNECT_SECONDS = 5.0
_TRIAL_SECONDS = 2.0
_TOLERANCE = 1e-6  # Amounts may be fractions, whose sums are rounded.
_TOKEN = secrets.token_hex(32)  # Ray reads it once per process.
_RAY_VARIABLES = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # It would upload the working directory, runs and all.
}


class Amounts(NamedTuple):
    cpus: float
    gpus: float

    @classmethod
    def of(cls, holder: "Resources | Host") -> "Amounts":
        return cls(holder.cpus, holder.gpus)

    def cover(self, wanted: "Amounts") -> bool:
        return wanted.cpus <= self.cpus + _TOLERANCE and wanted.gpus <= self.gpus + _TOLERANCE

    def __str__(self) -> str:
        if self.gpus > 0:
            return f"{_counted(self.cpus, 'CPU')} and {_counted(self.gpus, 'GPU')}"
        return _counted(self.cpus, "CPU")


def _counted(count: float, unit: str) -> str:
    return f"1 {unit}" if count == 1 else f"{count:g} {unit}s"


def _amounts_in(resources: Mapping[str, float]) -> Amounts:
    return Amounts(resources.get("CPU", 0), resources.get("GPU", 0))


@dataclasses.dataclass
class Host:
    identity: str
    address: str
    cpus: float
    gpus: float

    def take(self, wanted: Resources) -> bool:
        """Subtracts what a node wants, if it fits."""
        if not Amounts.of(self).cover(Amounts.of(wanted)):
            return False
        self.cpus -= wanted.cpus
        self.gpus -= wanted.gpus
        return True


def _take_from_one(hosts: Sequence[Host], wanted: Resources) -> Host | None:
    """Takes from the host that the node asks for, or else from the first that has room."""
    preferred = [host for host in hosts if host.identity == wanted.host]
    for host in [*preferred, *hosts]:
        if host.take(wanted):
            return host
    return None


@dataclasses.dataclass
class Cluster:
    ray: ModuleType
    variables: dict[str, str]  # For the nodes' processes.

    def hosts(self) -> list[Host]:
        """With all that they have, used or not. The launching host comes first."""
        hosts = []
        for node in self.ray.nodes():
            if node["Alive"]:
                cpus, gpus = _amounts_in(node["Resources"])
                hosts.append(Host(node["NodeID"], node["NodeManagerAddress"], cpus, gpus))
        own = self.ray.get_runtime_context().get_node_id()
        return sorted(hosts, key=lambda host: host.identity != own)

    def free(self) -> Amounts:
        return _amounts_in(self.ray.available_resources())

    def assign_hosts(self, nodes: Mapping[str, Resources]) -> dict[str, Host | None]:
        """A host for each node if the cluster were idle, or None for one that has no room.

        Nodes that want the launching host choose first, and then those that want the most GPUs.
        """
        hosts = self.hosts()
        order = sorted(
            nodes, key=lambda label: (not nodes[label].near_launcher, -nodes[label].gpus)
        )
        return {label: _take_from_one(hosts, nodes[label]) for label in order}

    def with_room(
        self, planned: Mapping[str, Host], nodes: Mapping[str, Resources]
    ) -> dict[str, Host]:
        """The part of the planned hosts on which other jobs leave room for the node.

        Ray tells only what is free in the whole cluster, so the room is reserved for a moment.
        """
        if self.free() == _amounts_in(self.ray.cluster_resources()):
            return dict(planned)
        needing_none = {
            label: host for label, host in planned.items() if not any(Amounts.of(nodes[label]))
        }
        trials = {}
        try:
            for label, host in planned.items():
                if label in needing_none:
                    continue
                bundle = {"CPU": nodes[label].cpus, "GPU": nodes[label].gpus}
                bundle[f"node:{host.address}"] = 0.001  # Every host has 1 of this, by its address.
                trials[label] = self.ray.util.placement_group([bundle])
            # A trial's own `wait` rounds down to whole seconds, and with 0 it may not even look.
            deadline = time.monotonic() + _TRIAL_SECONDS
            while True:
                is_last_look = time.monotonic() >= deadline
                granted = {
                    label: planned[label]
                    for label, trial in trials.items()
                    if self.ray.util.placement_group_table(trial)["state"] == "CREATED"
                }
                if is_last_look or len(granted) == len(trials):
                    return granted | needing_none
                time.sleep(interrupts.POLL_SECONDS)
        finally:
            for trial in trials.values():
                self.ray.util.remove_placement_group(trial)


def _private_cluster(home: str) -> dict[str, str]:
    """Keeps a cluster on loopback, behind a token of its own.

    Ray asks the clouds' metadata addresses where it is, even with statistics off, unless the home
    folder has this file.
    """
    Path(home, "ray_bootstrap_config.yaml").write_text("{}")
    return {
        "HOME": home,
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On any system, this makes Ray use loopback.
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": os.environ.get("RAY_AUTH_TOKEN") or _TOKEN,
    }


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


def _initialise(ray: ModuleType, address: str | None, local_cpus: int) -> None:
    handler = signal.getsignal(signal.SIGTERM)  # Ray replaces it with one of its own.
    try:
        with activity.doing("connecting to Ray"), interrupts.interruptible():
            if address is None:
                ray.init(
                    "local",
                    num_cpus=local_cpus,
                    include_dashboard=False,
                    logging_level=logging.ERROR,
                )
            else:
                ray.init(address, logging_level=logging.ERROR)
    except Exception as error:
        cure = " Start acmelite on a host of the cluster, with its RAY_AUTH_TOKEN."
        raise ConfigError(f"Ray did not start: {error}{cure if address else ''}") from error
    finally:
        with contextlib.suppress(ValueError):  # Off the main thread, Ray has set none.
            signal.signal(signal.SIGTERM, handler)


def names_in(text: str | None) -> list[str]:
    """The names in the value of --ray_variables."""
    return (text or "").replace(",", " ").split()


def _values_of(names: Sequence[str]) -> dict[str, str]:
    for name in names:
        if name == accelerators.VISIBLE:
            raise ConfigError(f"Ray sets {name} for each node. Take it out of --ray_variables.")
        if name not in os.environ:
            raise ConfigError(
                f"--ray_variables names {name.partition('=')[0]}, but takes only the names of "
                "variables that are set here. Export it first, and give its name alone."
            )
    return {name: os.environ[name] for name in names}


@contextlib.contextmanager
def connected(
    address: str | None, local_cpus: int, passed_on: Sequence[str] = ()
) -> Iterator[Cluster]:
    """The cluster that this process has joined already, the one at `address`, or a new one.

    Every node gets this process's values of the environment variables that `passed_on` names.
    """
    for_nodes = _values_of(passed_on)
    for_ray = dict(_RAY_VARIABLES)
    home = os.path.expanduser("~")
    with contextlib.ExitStack() as stack:
        if address is None:
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="acmelite-"))
            for_ray |= _private_cluster(folder)
        elif address != "auto":
            _check_reachable(address)
        with variables.set_to(for_ray):
            ray = extras.load("ray", "The Ray launcher", "ray")
            if not ray.is_initialized():
                stack.callback(ray.shutdown)
                _initialise(ray, address, local_cpus)
                if address is None:
                    for_nodes["HOME"] = home  # They would inherit the temporary one from Ray.
        yield Cluster(ray, for_nodes)
