"""Estimates a run's memory from its shapes, before anything is built.

The estimate errs low, so that it refuses no run that fits. `resource_checks` makes a second one,
from measurements, once the learner and the first environments exist.
"""

import math
import resource
from collections.abc import Callable, Sequence
from typing import NamedTuple

from acmelite import specs, trees
from acmelite.builder import Builder, Feed, Rollout
from acmelite.errors import ConfigError
from acmelite.replay import pages
from acmelite.runner.planning import agent_flags, network_sizes
from acmelite.runner.planning.agent_flags import AgentFlags
from acmelite.runner.planning.network_sizes import NetworkSizes
from acmelite.runner.settings import RunSettings
from acmelite.runner.storage import own_code
from acmelite.system import accelerators, host

OVERRIDE = "To start all the same, add --nocheck_resources."
PROCESS_BYTES = 250 * 2**20  # Python, JAX and a compiled policy.
# The first frames of a game hardly move, and compress far better than play does.
BEST_COMPRESSION = 1 / 24
LARGEST_HOST_BYTES = 8 * 2**40  # The memory of a cluster's hosts is not known before it is joined.

_SLOT_BYTES = 110  # A table's columns and indexes, per item, with their room to grow.
_BLOB_BYTES = 64  # Python's own, per compressed page.
_SCALAR_BYTES = 13  # A step's reward, discount, number and end.
_ADDRESS_BYTES = 24  # Per step of a batch, while it is assembled.
# An Atari emulator was measured at 770 KiB, and CartPole at 3 KiB.
_EMULATOR_BYTES = 512 * 2**10
_ENVIRONMENT_BYTES = 2 * 2**10

_ENVIRONMENTS = ("num_groups", "group_size")
_ITEM = ("unroll_length", "n_step", "sequence_length", "burn_in")
_NETWORK = (
    "hidden_size",
    "lstm_size",
    "gru_size",
    "hidden_layers",
    "lstm_layers",
    "num_atoms",
    "grid_channels",
)


class StepSizes(NamedTuple):
    """The bytes of one step of one environment."""

    frame: int
    outcome: int  # The action, the extras, the reward and so on.
    carry: int  # Each item keeps that of its first step.


class Part(NamedTuple):
    """One use of memory, and the settings that it grows with."""

    name: str
    bytes: int
    settings: Sequence[str]  # Of the agent. They change the result.
    harmless_cure: str | None = None


def table_bytes(
    feed: Feed, items: int, step: StepSizes, layout: pages.Layout, compression: float | None
) -> int:
    """The host's memory for a table of that many items. `compression` is None for raw frames."""
    frame: float = step.frame
    if compression is not None:
        frame = step.frame * compression + _BLOB_BYTES / layout.page_steps
    page_count = pages.most_in_use(items * feed.adder.steps_per_item // layout.page_steps)
    item = _SLOT_BYTES + 4 * layout.span(feed.adder.length) + step.carry
    return int(page_count * layout.page_steps * (step.outcome + frame) + items * item)


def size_that_fits(feed: Feed, fits: Callable[[int], bool]) -> int | None:
    """A round size for the table, or None if it could then never be sampled from."""
    size = feed.table.max_size
    while size and not fits(size):
        size = int(float(f"{int(size * 0.9):.2g}"))  # A tenth less, with two significant digits.
    least = max(feed.table.rate_limiter.min_size_to_sample, feed.batch_size)
    return size if size >= least else None


def smaller_table(feed: Feed, size: int, flags: AgentFlags) -> str | None:
    """How to give the table that size, or None if it follows from the agent's other settings."""
    if not flags:
        return f"give table {feed.table.name!r} max_size={size}"
    if "replay_size" in flags and not feed.table.max_times_sampled:
        return f"use --replay_size={size}"
    return None


def available(settings: RunSettings) -> int:
    if settings.ray_address:
        return LARGEST_HOST_BYTES
    address_space, _ = resource.getrlimit(resource.RLIMIT_AS)
    if address_space == resource.RLIM_INFINITY or settings.run_distributed:
        return host.available_memory()  # That limit is each process's own.
    return min(host.available_memory(), address_space)


class Estimate:
    """Of the learner's host. On a Ray cluster, the actors are on other hosts."""

    def __init__(
        self,
        rollout: Rollout,
        spec: specs.EnvironmentSpec,
        feeds: Sequence[Feed],
        settings: RunSettings,
        network: NetworkSizes,
    ) -> None:
        self._rollout = rollout
        self._spec = spec
        self._feeds = feeds
        self._settings = settings
        self._network = network
        self._layout = pages.Layout(rollout.unroll_length, history=spec.frame_stack - 1)
        self._step = StepSizes(
            frame=trees.nbytes(specs.zeros(spec.observation)),
            outcome=trees.nbytes(specs.zeros(spec.action)) + _SCALAR_BYTES,
            carry=network.carry_bytes if rollout.record_carry else 0,
        )

    def table_bytes(self, feed: Feed, items: int, compression: float | None) -> int:
        return table_bytes(feed, items, self._step, self._layout, compression)

    def replay_bytes(self, storage: str) -> int:
        compression = {"raw": None, "device": 0.0}.get(storage, BEST_COMPRESSION)
        return sum(self.table_bytes(f, f.table.max_size, compression) for f in self._feeds)

    def _replay(self) -> Part:
        settings: Sequence[str] = ("replay_size", "sequence_period", "n_step", "lstm_size")
        if self._feeds[0].table.max_times_sampled:  # It holds what the limiter lets in.
            settings = ("error_buffer", "passes", "batch_size", "unroll_length", *_ENVIRONMENTS)
        return Part("replay", self.replay_bytes(self._settings.frame_storage), settings)

    def _unrolls(self) -> Part:
        """Each round of the policy's lag keeps its unrolls and its parameters."""
        rollout = self._rollout
        round_bytes = sum(self._step) * rollout.unroll_length * rollout.num_environments
        size = (rollout.policy_lag + 2) * round_bytes
        size += rollout.policy_lag * self._network.policy_bytes
        settings = ("unroll_length", "policy_lag", *_ENVIRONMENTS, "lstm_size")
        return Part("the unrolls under way", size, settings)

    def _batches(self) -> Part:
        size = 0
        for feed in self._feeds:
            frames = (feed.adder.frames_per_item + self._spec.frame_stack) * self._step.frame
            steps = (feed.adder.length + 1) * (self._step.outcome + _ADDRESS_BYTES)
            size += feed.batch_size * (frames + steps + self._step.carry)
        prefetch = self._settings.prefetch
        if isinstance(prefetch, str) or prefetch <= 1:
            return Part("batches", size, ("batch_size", *_ITEM))
        return Part("batches", size * (prefetch + 1), ("batch_size", *_ITEM), "lower --prefetch")

    def _gradients(self) -> Part:
        """A CPU holds one slice's activations, and at most the gradient of every slice."""
        batch_size = sum(feed.batch_size for feed in self._feeds)
        slice_size = batch_size
        if self._network.slice_size:
            slice_size = min(self._network.slice_size, batch_size)
        observations = slice_size * self._feeds[0].adder.frames_per_item
        size = observations * self._network.activation_bytes
        size += math.ceil(batch_size / slice_size) * self._network.policy_bytes
        return Part("activations and gradients", size, ("batch_size", *_ITEM, *_NETWORK))

    def _environments(self) -> Part:
        each = _EMULATOR_BYTES if self._spec.frame_stack > 1 else _ENVIRONMENT_BYTES
        return Part("environments", each * self._rollout.num_environments, _ENVIRONMENTS)

    def _processes(self) -> list[Part]:
        settings = self._settings
        parts = []
        if settings.run_distributed and not isinstance(settings.num_actors, str):
            count = min(settings.num_actors, self._rollout.num_groups) - 1
            parts.append(Part("actors", count * PROCESS_BYTES, (), "lower --num_actors"))
        if settings.run_distributed:
            shards = min(settings.replay_shards, self._rollout.num_groups)
            parts.append(Part("shards", shards * PROCESS_BYTES, (), "lower --replay_shards"))
        hosts = (settings.learner_hosts - 1) * (PROCESS_BYTES + self._network.state_bytes)
        return [*parts, Part("the learner's hosts", hosts, ("learner_hosts",))]

    def parts(self) -> list[Part]:
        # A checkpoint is written from a copy of the learner's state.
        state = Part("parameters", 2 * self._network.state_bytes, _NETWORK)
        parts = [self._replay(), self._unrolls(), self._batches(), state]
        if self._settings.ray_address:
            return parts
        if not accelerators.jax_may_use_gpus():
            parts.append(self._gradients())
        return [*parts, self._environments(), *self._processes()]

    def total(self) -> int:
        return sum(part.bytes for part in self.parts())


def _lowering(part: Part, builder: Builder, settings: RunSettings, suspects: AgentFlags) -> str:
    """Names the part's settings that the user has changed, or else all that the agent has."""
    values = agent_flags.values(builder) | {"learner_hosts": settings.learner_hosts}
    present = [name for name in part.settings if values.get(name)]
    if not present:
        known = [name for name in part.settings if name in (*vars(Rollout()), "batch_size")]
        return f"lower the builder's {agent_flags.either(known) if known else 'sizes'}"
    changed = [name for name in present if name in suspects]
    names = changed if changed else present
    return "lower " + agent_flags.either(f"--{name}={values[name]}" for name in names)


def _refusal(
    estimate: Estimate,
    builder: Builder,
    feeds: Sequence[Feed],
    settings: RunSettings,
    suspects: AgentFlags,
) -> ConfigError:
    total = estimate.total()
    room = available(settings)
    largest = max(estimate.parts(), key=lambda part: part.bytes)
    harmless = [largest.harmless_cure] if largest.harmless_cure else []
    decisive = [_lowering(largest, builder, settings, suspects)] if largest.settings else []
    if largest.name == "replay":
        spare = room - (total - largest.bytes)
        if settings.frame_storage == "raw" and estimate.replay_bytes("compressed") <= spare:
            harmless.append("leave out --frame_storage=raw")
        # Nothing has been measured yet, so the size must fit even if no frame compresses.
        feed = max(feeds, key=lambda feed: feed.table.max_size)
        size = size_that_fits(feed, lambda n: estimate.table_bytes(feed, n, 1.0) <= spare / 2)
        if size and (cure := smaller_table(feed, size, agent_flags.of(builder))):
            decisive = [cure]
    where = "No host is assumed to have over {}" if settings.ray_address else "{} is available"
    return ConfigError(
        f"This run would need at least {host.format_bytes(total)} of memory, with "
        f"{host.format_bytes(largest.bytes)} for {largest.name}. "
        f"{where.format(host.format_bytes(room))}. "
        f"To make it fit, {agent_flags.advice(harmless, decisive)}. {OVERRIDE}"
    )


def check(
    builder: Builder,
    spec: specs.EnvironmentSpec,
    feeds: Sequence[Feed],
    settings: RunSettings,
    suspects: AgentFlags,
) -> None:
    """Refuses a run that cannot fit. Its message prefers the `suspects` among the settings."""
    rollout = builder.make_rollout()
    room = available(settings)
    guess = network_sizes.generous_guess(builder, spec)
    if Estimate(rollout, spec, feeds, settings, guess).total() <= room:
        return
    # A user's own learner is not traced here, so its networks count as nothing.
    is_own = own_code.has_own_code(builder)
    network = NetworkSizes() if is_own else network_sizes.traced(builder, spec)
    estimate = Estimate(rollout, spec, feeds, settings, network)
    if estimate.total() > room:
        raise _refusal(estimate, builder, feeds, settings, suspects)
