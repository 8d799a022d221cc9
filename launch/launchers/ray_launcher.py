"""Runs a program on a Ray cluster: a Ray actor for each node holds its resources and relays it."""

import importlib.metadata
import os
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from acmelite.errors import ConfigError
from acmelite.launch import context
from acmelite.launch.launchers import ray_cluster, shipping
from acmelite.launch.launchers.ray_cluster import Cluster, amounts
from acmelite.launch.processes.process import Inbox
from acmelite.launch.processes.relay import Relay
from acmelite.launch.processes.relayed import RelayedProcess
from acmelite.launch.program import Program, Resources, Service
from acmelite.launch.supervision.stalls import Supervision
from acmelite.launch.supervision.supervisor import Supervisor
from acmelite.system import interrupts

_RELEASE_SECONDS = 5.0  # Ray takes a moment to free what an earlier program held.


class RayRelay(Relay):
    def __init__(self) -> None:
        import ray

        super().__init__()
        self._ray, self._self = ray, ray.get_runtime_context().current_actor

    def start(self, code: bytes, variables: Mapping[str, str], *node: Any) -> tuple[str, str]:
        """Returns the host's address and its version of acmelite."""
        label, payload, resources = node
        self._code = tempfile.TemporaryDirectory(prefix="acmelite-code-")
        # The node takes its import path from this process, and not from its variables.
        sys.path[:0] = filter(None, variables.get("PYTHONPATH", "").split(os.pathsep))
        shipping.unpack(code, self._code.name)
        address = self._ray.util.get_node_ip_address()
        self._launch(label, payload, resources, {**variables, context.ADDRESS_VARIABLE: address})
        return address, importlib.metadata.version("acmelite")

    def kill(self) -> None:
        super().kill()
        self._code.cleanup()

    def _call(self, peer: Any, method: str, *arguments: Any) -> None:
        getattr(peer, method).remote(*arguments)

    def _own_address(self) -> Any:
        return self._self

    def _publish(self, data: memoryview) -> Any:
        return self._ray.put(np.frombuffer(data, np.uint8))  # Each host fetches an object once.

    def _fetch(self, published: Any) -> Any:
        try:
            return self._ray.get(published)
        except self._ray.exceptions.RayError as error:
            raise ConnectionError from error


class _RayProcess(RelayedProcess):
    def __init__(self, launcher: "_Launcher", *node: Any, inbox: Inbox) -> None:
        label, _, resources = node
        super().__init__(label, inbox, label in launcher.program.workers())
        self._ray, self._where = launcher.cluster.ray, ""
        wanted = amounts(resources.cpus, resources.gpus)
        self.starting = f"waiting for a Ray host with {wanted} free"
        self.address = launcher.relay(label)
        self._start = self.address.start.remote(launcher.code, launcher.cluster.variables, *node)
        self.watch()

    def _tell(self, method: str, *arguments: Any) -> None:
        self._latest = getattr(self.address, method).remote(*arguments)

    def _poll(self) -> bytes:
        try:
            if not self._where:
                self._where, version = self._ray.get(self._start)
                if version != (own := importlib.metadata.version("acmelite")):
                    raise ConnectionError(
                        f"{self._where} has acmelite {version}, and this host has {own}. Install "
                        "the same on every host."
                    )
            return bytes(self._ray.get(self.address.poll.remote()))
        except self._ray.exceptions.RayError as error:
            if self._where:
                raise ConnectionError(
                    f"{self.label} was lost with its host, {self._where}."
                ) from None
            self.misplaced = "its node has died" in str(error)
            raise ConnectionError(
                f"Ray could not start {self.label}. Is acmelite installed on every host? {error}"
            ) from None

    def _host(self) -> str:
        return f"Ray host {self._where}"

    def close(self) -> None:
        super().close()
        if self._where:  # Lets the relay end what the node started, and remove its files.
            self._ray.wait([self._latest], timeout=0.2)
        self._ray.kill(self.address)


class _Launcher:
    def __init__(self, cluster: Cluster, program: Program) -> None:
        self.cluster, self.program = cluster, program
        self.code = cluster.ray.put(shipping.pack())
        self._seats, self._relays = cluster.seats(program.resources), cluster.ray.remote(RayRelay)
        self._unused_seats: dict[str, ray_cluster.Host] = {}
        self.processes: list[_RayProcess] = []

    def check(self) -> None:
        resources = self.program.resources
        needed = [sum(getattr(r, kind) for r in resources.values()) for kind in ("cpus", "gpus")]
        cure = "Ask for fewer nodes or less for each (--num_actors, --actor_cpus), or add hosts."
        if unseated := [label for label, host in self._seats.items() if host is None]:
            hosts = "; ".join(
                f"{h.address}: {amounts(h.cpus, h.gpus)}" for h in self.cluster.hosts()
            )
            first = resources[unseated[0]]
            raise ConfigError(
                f"The Ray cluster has no room for {unseated[0]}, which needs "
                f"{amounts(first.cpus, first.gpus)} on one host. The program needs "
                f"{amounts(*needed)} in all, and the hosts are {hosts}. {cure}"
            )
        deadline = time.monotonic() + _RELEASE_SECONDS
        while min(np.subtract(free := self.cluster.free(), needed)) < -1e-6:
            if time.monotonic() > deadline:
                raise ConfigError(
                    f"The program needs {amounts(*needed)}, but other jobs leave "
                    f"{amounts(*free)} of the Ray cluster free. Wait for them. Or: {cure}"
                )
            interrupts.check()
            time.sleep(interrupts.POLL_SECONDS)

    def assign_seats(self) -> None:
        """Nodes that start together are sent to their seats, so that each leaves room for the rest.

        Ray places any other wherever there is room: one that starts later, one that is replaced,
        and one whose seat another job has.
        """
        seats = {}
        for label, seat in self._seats.items():
            node = self.program.nodes[label]
            if seat and not (isinstance(node, Service) and node.on_demand):
                seats[label] = seat
        self._unused_seats = self.cluster.with_room(seats, self.program.resources)

    def relay(self, label: str) -> Any:
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        resources = self.program.resources[label]
        options: dict[str, Any] = {"num_cpus": resources.cpus, "num_gpus": resources.gpus}
        if seat := self._unused_seats.pop(label, None):
            options["scheduling_strategy"] = NodeAffinitySchedulingStrategy(
                seat.identity, soft=True
            )
        return self._relays.options(**options).remote()

    def start(self, label: str, payload: bytes, resources: Resources, inbox: Inbox) -> _RayProcess:
        self.processes.append(_RayProcess(self, label, payload, resources, inbox=inbox))
        return self.processes[-1]


def run_on(cluster: Cluster, program: Program, supervision: Supervision) -> dict[str, Any]:
    with interrupts.handling_signals():
        launcher = _Launcher(cluster, program)
        launcher.check()
        launcher.assign_seats()
        try:
            return Supervisor(program, supervision, launcher.start).run()
        finally:
            supervision.on_traffic([(p.label, p.traffic) for p in launcher.processes])


def run_ray(
    program: Program,
    supervision: Supervision | None = None,
    address: str | None = None,
    variables: Sequence[str] = (),
) -> dict[str, Any]:
    """Runs on the cluster at `address`, or on one that it starts here. Returns workers' results.

    Every node gets this process's values of the environment variables that `variables` names.
    """
    local_cpus = max(os.cpu_count() or 1, len(program.nodes))
    with ray_cluster.connected(address, local_cpus, variables) as cluster:
        return run_on(cluster, program, supervision or Supervision())
