"""Runs a program on a Ray cluster, with a Ray actor for each node and one for each host.

A node's actor only holds its resources. A host's actor is its `Relay`, which starts the nodes.
"""

import concurrent.futures
import contextlib
import importlib.metadata
import os
import secrets
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from acmelite.errors import ConfigError
from acmelite.launch import context
from acmelite.launch.launchers import ray_cluster, shipping
from acmelite.launch.launchers.ray_cluster import Amounts, Cluster, Host
from acmelite.launch.processes.process import Inbox, PackedNode
from acmelite.launch.processes.relay import Relay
from acmelite.launch.processes.relayed import RelayedProcess, RelayLostError, RemoteRelay
from acmelite.launch.program import Program, is_on_demand
from acmelite.launch.supervision.stalls import Supervision, Traffic
from acmelite.launch.supervision.supervisor import Supervisor
from acmelite.system import interrupts
from acmelite.trees import Tree

if TYPE_CHECKING:
    from ray.actor import ActorHandle

_RELEASE_SECONDS = 5.0  # Ray takes a moment to free what an earlier program held.
_CLOSING_SECONDS = 0.5
_CURE = "Ask for fewer nodes or less for each (--num_actors, --actor_cpus), or add hosts."

_Seat = tuple[str, str, str, dict[str, str]]
"""A host's identity, address and version of acmelite, and the variables that Ray set for a node."""


def _reservation_class() -> type:
    """A local class is sent by value, so it works on a host with any version of acmelite."""

    class Reservation:
        def seat(self) -> _Seat:
            import ray

            of_resources = {
                name: value
                for name, value in os.environ.items()
                if "VISIBLE" in name or name.startswith(("TPU_", "OMP_NUM_THREADS"))
            }
            identity = ray.get_runtime_context().get_node_id()
            version = importlib.metadata.version("acmelite")
            return identity, ray.util.get_node_ip_address(), version, of_resources

    return Reservation


class RayRelay(Relay):
    """The Ray actor of a host."""

    def __init__(self, address: str, token: str, own_code: bytes, python_path: str) -> None:
        super().__init__(address, token)
        self._code_folder = tempfile.TemporaryDirectory(prefix="acmelite-code-")
        # The nodes take their import path from this process, and not from their variables.
        sys.path[:0] = [folder for folder in python_path.split(os.pathsep) if folder]
        shipping.unpack(own_code, self._code_folder.name)

    def close(self) -> None:
        super().close()
        self._code_folder.cleanup()


class _RemoteRayRelay(RemoteRelay):
    def __init__(self, cluster: Cluster, actor: "ActorHandle", address: str) -> None:
        self.actor = actor
        self._ray = cluster.ray
        self._address = address
        super().__init__(f"Ray host {address}")

    def tell(self, method: str, *arguments: object) -> None:
        getattr(self.actor, method).remote(*arguments)

    def _poll(self) -> bytes:
        try:
            return bytes(self._ray.get(self.actor.poll.remote()))
        except self._ray.exceptions.RayError as error:
            if getattr(error, "actor_init_failed", False):
                raise RelayLostError(f"could not be started on {self._address}: {error}") from None
            raise RelayLostError(f"was lost with its host, {self._address}.") from None


class _RayProcess(RelayedProcess):
    """It starts on the host on which Ray has set its resources aside."""

    def __init__(self, launcher: "_Launcher", node: PackedNode, inbox: Inbox) -> None:
        super().__init__(node, inbox, is_worker=node.label in launcher.program.workers())
        self.starting = f"waiting for a Ray host with {Amounts.of(node.resources)} free"
        self._launcher = launcher
        self._ray = launcher.cluster.ray
        self._reservation = launcher.reserve(node.label)
        self._seat: concurrent.futures.Future[_Seat] | None  # None once it has been used.
        self._seat = self._reservation.seat.remote().future()

    def tend(self) -> None:
        super().tend()
        if self._seat is None or not self._seat.done():
            return
        seat, self._seat = self._seat, None
        try:
            self._take_seat(*seat.result())
        except self._ray.exceptions.RayError as error:
            self.misplaced = "its node has died" in str(error)
            question = "Is acmelite installed on every host?"
            self.end(f"Ray could not start {self.label}. {question} {error}")

    def _take_seat(
        self, identity: str, address: str, version: str, of_resources: dict[str, str]
    ) -> None:
        own_version = importlib.metadata.version("acmelite")
        if version != own_version:
            self.end(
                f"{address} has acmelite {version}, and this host has {own_version}. Install the "
                "same on every host."
            )
            return
        variables = of_resources | self._launcher.cluster.variables
        variables[context.ADDRESS_VARIABLE] = address
        self.start_on(self._launcher.relay_on(identity, address), variables)

    def close(self) -> None:
        super().close()
        self._ray.kill(self._reservation)


def _check_fits(cluster: Cluster, program: Program, planned: Mapping[str, Host | None]) -> None:
    """Raises if the program would not fit even on an idle cluster."""
    homeless = [label for label, host in planned.items() if host is None]
    if homeless:
        hosts = "; ".join(f"{host.address}: {Amounts.of(host)}" for host in cluster.hosts())
        raise ConfigError(
            f"The Ray cluster has no room for {homeless[0]}, which needs "
            f"{Amounts.of(program.resources[homeless[0]])} on one host. The program needs "
            f"{_total_of(program)} in all, and the hosts are {hosts}. {_CURE}"
        )


def _await_room(cluster: Cluster, program: Program) -> None:
    """Raises if other jobs hold too much of the cluster."""
    needed = _total_of(program)
    deadline = time.monotonic() + _RELEASE_SECONDS
    while not (free := cluster.free()).cover(needed):
        if time.monotonic() > deadline:
            raise ConfigError(
                f"The program needs {needed}, but other jobs leave {free} of the Ray cluster "
                f"free. Wait for them. Or: {_CURE}"
            )
        interrupts.check()
        time.sleep(interrupts.POLL_SECONDS)


def _total_of(program: Program) -> Amounts:
    wanted = program.resources.values()
    return Amounts(sum(each.cpus for each in wanted), sum(each.gpus for each in wanted))


def _plan_hosts(cluster: Cluster, program: Program) -> dict[str, Host]:
    """A host for each node that starts with the program, so that each leaves room for the rest.

    Ray places any other wherever there is room: one that starts later, one that is replaced, and
    one whose planned host another job fills.
    """
    planned = cluster.assign_hosts(program.resources)
    _check_fits(cluster, program, planned)
    _await_room(cluster, program)
    at_start = {
        label: host
        for label, host in planned.items()
        if host is not None and not is_on_demand(program.nodes[label])
    }
    return cluster.with_room(at_start, program.resources)


def _on_host(identity: str, soft: bool) -> dict[str, object]:
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    return {"scheduling_strategy": NodeAffinitySchedulingStrategy(identity, soft=soft)}


class _Launcher:
    """Starts a program's nodes for the supervisor."""

    def __init__(self, cluster: Cluster, program: Program) -> None:
        self.cluster = cluster
        self.program = program
        self.processes: list[_RayProcess] = []
        self._own_code = cluster.ray.put(shipping.pack())
        self._token = secrets.token_urlsafe()
        self._reservation_class = cluster.ray.remote(_reservation_class())
        self._relay_class = cluster.ray.remote(RayRelay)
        self._relays: dict[str, _RemoteRayRelay] = {}
        self._planned_hosts = _plan_hosts(cluster, program)

    def reserve(self, label: str) -> "ActorHandle":
        resources = self.program.resources[label]
        options: dict[str, object] = {"num_cpus": resources.cpus, "num_gpus": resources.gpus}
        if host := self._planned_hosts.pop(label, None):
            # Ray puts an actor that needs nothing on a random host, unless its affinity is hard.
            needs_room = any(Amounts.of(resources))
            options |= _on_host(host.identity, soft=needs_room)
            self.relay_on(host.identity, host.address)  # It starts while Ray finds the room.
        return self._reservation_class.options(**options).remote()

    def relay_on(self, identity: str, address: str) -> RemoteRelay:
        if identity not in self._relays or self._relays[identity].is_lost:
            relay_class = self._relay_class.options(num_cpus=0, **_on_host(identity, soft=False))
            python_path = self.cluster.variables.get("PYTHONPATH", "")
            actor = relay_class.remote(address, self._token, self._own_code, python_path)
            self._relays[identity] = _RemoteRayRelay(self.cluster, actor, address)
        return self._relays[identity]

    def start(self, node: PackedNode, inbox: Inbox) -> _RayProcess:
        process = _RayProcess(self, node, inbox)
        self.processes.append(process)
        return process

    def close(self) -> None:
        """The relays get a moment to end their nodes and to remove their files."""
        relays = list(self._relays.values())
        for relay in relays:
            relay.close()
        calls = [relay.actor.close.remote() for relay in relays]
        if calls:
            self.cluster.ray.wait(calls, num_returns=len(calls), timeout=_CLOSING_SECONDS)
        for relay in relays:
            self.cluster.ray.kill(relay.actor)


def run_on(cluster: Cluster, program: Program, supervision: Supervision) -> dict[str, Tree]:
    """As `run_ray`, on a cluster that this process has joined."""
    with interrupts.handling_signals(), contextlib.closing(_Launcher(cluster, program)) as launcher:
        try:
            return Supervisor(program, supervision, launcher.start).run()
        finally:
            traffic = [Traffic(process.label, process.traffic) for process in launcher.processes]
            supervision.on_traffic(traffic)


def run_ray(
    program: Program,
    supervision: Supervision | None = None,
    address: str | None = None,
    variables: Sequence[str] = (),
) -> dict[str, Tree]:
    """Runs on the cluster at `address`, or on one that it starts here. Returns workers' results.

    Every node gets this process's values of the environment variables that `variables` names.
    """
    local_cpus = max(os.cpu_count() or 1, len(program.nodes))
    with ray_cluster.connected(address, local_cpus, variables) as cluster:
        return run_on(cluster, program, supervision or Supervision())
