"""A data-parallel learner: the state on every device, and each batch shared out among them.

With several hosts, the learner node leads. It alone has replay and the run directory, and it sends
each of the others its part of every batch.
"""

import dataclasses
import functools
import socket
import time
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from acmelite import launch
from acmelite.errors import ConfigError
from acmelite.experience import Batch
from acmelite.launch import context
from acmelite.runner import jax_setup
from acmelite.runner.experiment import Experiment
from acmelite.runner.monitoring import events
from acmelite.runner.training import slices, steps
from acmelite.runner.training.learner import CompiledLearner
from acmelite.runner.training.steps import Outcome
from acmelite.system import activity, interrupts
from acmelite.trees import Tree


def _join(experiment: Experiment, coordinator: str, index: int) -> None:
    """Makes this process host `index` of the learner, and waits for the others."""
    if hasattr(jax.config, "jax_enable_preemption_service"):  # It would take SIGTERM over.
        jax.config.update("jax_enable_preemption_service", False)
    # Hosts find each other's sums by their program's fingerprint, which covers the Python stack
    # that traced it. The lead's stack is not a follower's, and a cached program has an old one.
    jax.config.update("jax_traceback_in_locations_limit", 0)
    jax.config.update("jax_enable_compilation_cache", False)
    settings = experiment.settings
    with activity.doing("waiting for the learner's other hosts", waiting=True):
        interrupts.call_aside(
            lambda: jax.distributed.initialize(
                coordinator,
                settings.learner_hosts,
                index,
                cluster_detection_method="deactivate",
                initialization_timeout=int(2 * settings.timeout_seconds) + 1,
                coordinator_bind_address=coordinator,
            )
        )


def _devices(wanted: int | str) -> list[jax.Device]:
    """That many devices of each host. With all, as many as every host has."""
    by_host: dict[int, list[jax.Device]] = {}
    for device in jax.devices():
        by_host.setdefault(device.process_index, []).append(device)
    fewest = min(map(len, by_host.values()))
    count = fewest if isinstance(wanted, str) else wanted
    if count > fewest:
        raise ConfigError(
            f"learner_devices={count}, but JAX finds {fewest} ({jax.default_backend()}). Use "
            "--learner_devices=all, or see `acmelite doctor`."
        )
    return [device for host in sorted(by_host) for device in by_host[host][:count]]


def _check_divides(batch_size: int, devices: int) -> None:
    if batch_size % devices:
        lower = batch_size // devices * devices
        sizes = " or ".join(str(size) for size in (lower, lower + devices) if size)
        raise ConfigError(
            f"A batch of {batch_size} cannot be shared evenly among {devices} devices. Use "
            f"--batch_size={sizes}, or another --learner_devices."
        )


class ShardedLearning(CompiledLearner):
    """Every host must make the same calls. The lead passes its own on to `followers`."""

    def __init__(
        self, experiment: Experiment, batch_size: int, followers: Sequence[launch.Client] = ()
    ) -> None:
        super().__init__(experiment, batch_size)
        self._devices = _devices(experiment.settings.learner_devices)
        _check_divides(batch_size, len(self._devices))
        mesh = jax.sharding.Mesh(np.array(self._devices), ["batch"])
        self._copies = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec())
        self._shares = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("batch"))
        # XLA cannot share out a call to oneDNN.
        compute = dataclasses.replace(self._compute, cpu_kernels="xla")
        step = functools.partial(steps.one_step, self._learner)
        self._whole = jax_setup.Compiled(
            "the learner's step", step, compute, self.device, donate=[0], outputs=self._copies
        )
        self._followers = followers
        self._calls: list[launch.Call] = []  # Of the followers, until they are known to be done.
        self._replicas: Tree = None  # The state on every device. `_state` is this host's copy.
        self.threads = len(self._copies.addressable_devices)

    def describe(self) -> str:
        devices = f"{len(self._devices)} {self.device.platform.upper()} devices"
        return f"{devices} of {len(self._followers) + 1} hosts" if self._followers else devices

    def make_room(self, batches: int) -> None:
        """A batch that is worth sharing among devices is worth a call of its own."""

    def free_device_bytes(self) -> int:
        """Frames stay on the host, from where each device gets its share of a batch."""
        return 0

    def _pass_on(self, method: str, arguments: Sequence[Tree]) -> None:
        """Calls each follower with its own argument. Raises the error of an earlier call."""
        for call in list(self._calls):
            if call.done():
                call.result()
                self._calls.remove(call)
        for follower, argument in zip(self._followers, arguments, strict=True):
            self._calls.append(follower.call(method, argument))

    def _replicate(self) -> None:
        def everywhere(leaf: jax.Array) -> jax.Array:
            copies = [jax.device_put(leaf, d) for d in self._copies.addressable_devices]
            return jax.make_array_from_single_device_arrays(leaf.shape, self._copies, copies)

        self._replicas = jax.tree.map(everywhere, self._state)
        if self._followers:
            self._pass_on("restore", [launch.share(self.save())] * len(self._followers))
            with activity.doing("waiting for the learner's other hosts", waiting=True):
                for call in self._calls:
                    call.result()

    def initialise(self) -> None:
        super().initialise()
        self._replicate()

    def restore(self, saved: dict[str, np.ndarray]) -> None:
        super().restore(saved)
        self._replicate()

    def _shared(self, own_part: Batch) -> Batch:
        return jax.tree.map(
            lambda x: jax.make_array_from_process_local_data(self._shares, np.asarray(x)), own_part
        )

    def load(self, batch: Batch) -> Batch:
        """Followers must be sent their parts in order, so the lead leaves that to the step."""
        return batch if self._followers else self._shared(batch)

    def _run(self, method: str, replicas: Tree, batch: Batch) -> tuple[Tree, Outcome]:
        """The step uses up `replicas`, so it cannot be abandoned."""
        if self._followers:
            own_part, *others = slices.split(batch, len(self._followers) + 1)
            self._pass_on(method, others)
            batch = self._shared(own_part)
        self._whole.prepare(replicas, batch)
        result = self._whole(replicas, batch)
        return jax.block_until_ready(result) if self.on_cpu else result

    def rehearse(self, batch: Batch) -> float:
        with activity.doing("trying a learner step"):
            for _ in range(2):
                start = time.perf_counter()
                self.try_step(batch)
        return (time.perf_counter() - start) * self.threads

    def try_step(self, batch: Batch) -> None:
        with interrupts.interruptible():
            spare = jax.tree.map(jnp.copy, self._replicas)
            jax.block_until_ready(self._run("try_step", spare, batch))

    def prepare_step(self, batch: Batch, count: int = 1) -> Callable[[], Outcome]:
        return lambda: self._keep(self._run("step", self._replicas, batch))

    def _keep(self, result: tuple[Tree, Outcome]) -> Outcome:
        self._replicas = result[0]
        own_copy = jax.tree.map(lambda leaf: leaf.addressable_data(0), result)
        return super()._keep(own_copy)


class Follower:
    """The learner's node on a further host."""

    def __init__(self, experiment: Experiment) -> None:
        self._experiment = experiment

    def join(self, coordinator: str, index: int, batch_size: int) -> None:
        _join(self._experiment, coordinator, index)
        jax_setup.start(self._experiment.compute)
        with activity.doing("building the learner"):
            self._learning = ShardedLearning(self._experiment, batch_size)

    def restore(self, saved: dict[str, np.ndarray]) -> None:
        self._learning.restore(saved)

    def try_step(self, batch: Batch) -> None:
        self._learning.try_step(self._learning.load(batch))

    def step(self, batch: Batch) -> None:
        with activity.doing("taking a learner step"):
            self._learning.step(self._learning.load(batch))

    def close(self) -> None:
        """The process ends without JAX's farewell, which would wait for every other host."""


def _free_address() -> str:
    """A host:port at which the other hosts can reach this one."""
    with socket.socket() as probe:
        probe.bind((context.address(), 0))
        return f"{context.address()}:{probe.getsockname()[1]}"


def start_learning(
    experiment: Experiment, batch_size: int, followers: Sequence[launch.Handle]
) -> CompiledLearner:
    """Starts JAX, with the other hosts if there are any, and builds the learner."""
    clients = [handle.connect() for handle in followers]
    wanted = experiment.settings.learner_devices
    if clients:
        coordinator = _free_address()
        for index, client in enumerate(clients, 1):
            client.call("join", coordinator, index, batch_size)
        _join(experiment, coordinator, 0)
    jax_setup.start(experiment.compute)
    if clients or len(_devices(wanted)) > 1:
        return ShardedLearning(experiment, batch_size, clients)
    count = jax.local_device_count()
    if wanted == 1 and count > 1:
        events.notify(f"The learner uses 1 of {count} devices: see --learner_devices.")
    return CompiledLearner(experiment, batch_size)
