"""Runs a program on a Ray cluster: a Ray actor for each node holds its resources and relays it."""

import importlib.metadata
import os
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from acmelite.errors import ConfigError
from acmelite.launch import context
from acmelite.launch.launchers import ray_cluster, shipping
from acmelite.launch.launchers.ray_cluster import Amounts, Cluster, Host
from acmelite.launch.processes.process import Inbox, PackedNode
from acmelite.launch.processes.relay import Relay
from acmelite.launch.processes.relayed import RelayedProcess
from acmelite.launch.program import Program, Resources, is_on_demand
from acmelite.launch.supervision.stalls import Supervision, Traffic
from acmelite.launch.supervision.supervisor import Supervisor
from acmelite.system import interrupts
from acmelite.trees import Tree

if TYPE_CHECKING:
    from ray import ObjectRef
    from ray.actor import ActorHandle

_RELEASE_SECONDS = 5.0  # Ray takes a moment to free what an earlier program held.
_CURE = "Ask for fewer nodes or less for each (--num_actors, --actor_cpus), or add hosts."


class RayRelay(Relay["ActorHandle", "ObjectRef"]):
    """The Ray actor, on the node's host."""

    def __init__(self) -> None:
        import ray

        super().__init__()
        self._ray = ray
        self._actor = ray.get_runtime_context().current_actor

    def start(
        self,
        own_code: bytes,
        variables: Mapping[str, str],
        label: str,
        code: bytes,
        resources: Resources,
    ) -> tuple[str, str]:
        """Starts the node. Returns the host's address, and its version of acmelite.

        The launcher may have another version. It can say so only if this call's form never changes.
        """
        self._code_folder = tempfile.TemporaryDirectory(prefix="acmelite-code-")
        # The node takes its import path from this process, and not from its variables.
        python_path = variables.get("PYTHONPATH", "").split(os.pathsep)
        sys.path[:0] = [folder for folder in python_path if folder]
        shipping.unpack(own_code, self._code_folder.name)
        address = self._ray.util.get_node_ip_address()
        node = PackedNode(label, code, resources)
        self._launch(node, {**variables, context.ADDRESS_VARIABLE: address})
        return address, importlib.metadata.version("acmelite")

    def kill(self) -> None:
        super().kill()
        self._code_folder.cleanup()

    def _call(self, peer: "ActorHandle", method: str, *arguments: object) -> None:
        getattr(peer, method).remote(*arguments)

    def _own_address(self) -> "ActorHandle":
        return self._actor

    def _publish(self, data: memoryview) -> "ObjectRef":
        return self._ray.put(np.frombuffer(data, np.uint8))  # Each host fetches an object once.

    def _fetch(self, published: "ObjectRef") -> memoryview:
        try:
            return memoryview(self._ray.get(published))
        except self._ray.exceptions.RayError as error:
            raise ConnectionError from error


class _RayProcess(RelayedProcess):
    """The supervisor's end of a `RayRelay`."""

    def __init__(self, launcher: "_Launcher", node: PackedNode, inbox: Inbox) -> None:
        self._actor = launcher.create_relay(node.label)
        is_worker = node.label in launcher.program.workers()
        super().__init__(node.label, self._actor, inbox, is_worker)
        self.starting = f"waiting for a Ray host with {Amounts.of(node.resources)} free"
        self._ray = launcher.cluster.ray
        self._host_address = ""  # Until the relay has started.
        self._start_call = self._actor.start.remote(
            launcher.own_code, launcher.cluster.variables, node.label, node.code, node.resources
        )
        self.watch()

    def _tell(self, method: str, *arguments: object) -> None:
        self._latest_call = getattr(self._actor, method).remote(*arguments)

    def _poll(self) -> bytes:
        try:
            if not self._host_address:
                self._await_start()
            return bytes(self._ray.get(self._actor.poll.remote()))
        except self._ray.exceptions.RayError as error:
            if self._host_address:
                raise ConnectionError(
                    f"{self.label} was lost with its host, {self._host_address}."
                ) from None
            self.misplaced = "its node has died" in str(error)
            raise ConnectionError(
                f"Ray could not start {self.label}. Is acmelite installed on every host? {error}"
            ) from None

    def _await_start(self) -> None:
        self._host_address, version = self._ray.get(self._start_call)
        own_version = importlib.metadata.version("acmelite")
        if version != own_version:
            raise ConnectionError(
                f"{self._host_address} has acmelite {version}, and this host has {own_version}. "
                "Install the same on every host."
            )

    def _host(self) -> str:
        return f"Ray host {self._host_address}"

    def close(self) -> None:
        super().close()
        if self._host_address:  # The relay gets a moment to end the node and remove its files.
            self._ray.wait([self._latest_call], timeout=0.2)
        self._ray.kill(self._actor)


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


class _Launcher:
    """Starts a program's nodes for the supervisor."""

    def __init__(self, cluster: Cluster, program: Program) -> None:
        self.cluster = cluster
        self.program = program
        self.own_code = cluster.ray.put(shipping.pack())
        self.processes: list[_RayProcess] = []
        self._relay_class = cluster.ray.remote(RayRelay)
        self._planned_hosts = _plan_hosts(cluster, program)

    def create_relay(self, label: str) -> "ActorHandle":
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        resources = self.program.resources[label]
        options: dict[str, object] = {"num_cpus": resources.cpus, "num_gpus": resources.gpus}
        if host := self._planned_hosts.pop(label, None):
            options["scheduling_strategy"] = NodeAffinitySchedulingStrategy(
                host.identity, soft=True
            )
        return self._relay_class.options(**options).remote()

    def start(self, node: PackedNode, inbox: Inbox) -> _RayProcess:
        process = _RayProcess(self, node, inbox)
        self.processes.append(process)
        return process


def run_on(cluster: Cluster, program: Program, supervision: Supervision) -> dict[str, Tree]:
    """As `run_ray`, on a cluster that this process has joined."""
    with interrupts.handling_signals():
        launcher = _Launcher(cluster, program)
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
