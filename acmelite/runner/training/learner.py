"""A builder's learner, compiled for its device, with its state."""

import concurrent.futures
import functools
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from acmelite import seeding
from acmelite.builder import LearnerOutput, SlicedStep
from acmelite.errors import ConfigError
from acmelite.experience import Array, Batch
from acmelite.replay import columns
from acmelite.runner import jax_setup, plain_trees
from acmelite.runner.experiment import Experiment
from acmelite.runner.monitoring import events
from acmelite.runner.planning import placement
from acmelite.runner.storage import own_code
from acmelite.runner.training import slices, steps
from acmelite.runner.training.steps import Outcome
from acmelite.system import activity, host, interrupts
from acmelite.trees import Tree

_LONGEST_CALL_SECONDS = 0.1  # A signal is answered between calls, and parameters are published.


def _is_cpu(device: Any) -> bool:
    return bool(device.platform == "cpu")


def _is_key(leaf: Any) -> bool:
    return bool(jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key))


def _with_counts_of(wanted: dict[str, Any], saved: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """A schedule adds a count to the optimiser's state. One may be turned on or off at a resume."""
    steps_taken = [x for name, x in saved.items() if name.endswith((".count", ".steps"))]
    if not steps_taken:
        return saved
    kept = {n: x for n, x in saved.items() if n in wanted or not n.endswith(".count")}
    return {name: steps_taken[0] for name in wanted if name.endswith(".count")} | kept


class Learning:
    """A call takes the rows of `room` batches, and steps on as many of them as it is told."""

    def __init__(self, experiment: Experiment, batch_size: int) -> None:
        self._learner = learner = plain_trees.learner_of(experiment.builder, experiment.spec)
        self._compute, self.device = experiment.compute, jax.local_devices()[0]
        self._key = seeding.key_data(experiment.settings.seed, seeding.Purpose.PARAMETERS)
        self.on_cpu = _is_cpu(self.device)
        self._batch_size, self._state = batch_size, None
        self.room, self._slices, self._step_seconds = 1, 1, 0.0
        # None until it has been checked, on the run's first batch.
        self.loss_allows_slices: bool | None = None
        if not own_code.has_own_code(experiment.builder):
            self.loss_allows_slices = True  # The built-in losses are means over items.
        if isinstance(learner.step, SlicedStep) and self.on_cpu:
            self._slices = slices.count(learner.step, batch_size)
            self._slice_gradient = functools.partial(slices.gradient, learner.step)
            self._gradient = self._compiled("the gradient", self._slice_gradient)
            apply_mean = functools.partial(slices.apply_mean, learner.step)
            self._apply = self._compiled("the optimiser", apply_mean, donate=True)
        self.threads = placement.learner_threads(experiment.settings, host.cores(), self._slices)
        self._pool = concurrent.futures.ThreadPoolExecutor(self.threads)
        self._whole = self._compiled_step(functools.partial(steps.one_step, learner))
        self._export = self._compiled("the export of parameters", self._copied_params)
        self._init = self._compiled("the initial parameters", self._initial_state, once=True)

    def _compiled(
        self, name: str, function: Callable[..., Any], donate: bool = False, once: bool = False
    ) -> jax_setup.Compiled:
        donated = [0] if donate else []
        return jax_setup.Compiled(name, function, self._compute, self.device, donated, once)

    def _compiled_step(self, function: Callable[..., Any]) -> jax_setup.Compiled:
        # A CPU step keeps its input, so that it can be abandoned and the state still be saved.
        return self._compiled("the learner's step", function, donate=not self.on_cpu)

    def make_room(self, batches: int) -> None:
        """Before the first step: lets one call take up to that many steps, if it can."""
        if batches > 1 and self._slices == 1 and self._compute.jit:
            self.room = batches
            self._whole = self._compiled_step(
                functools.partial(steps.many_steps, self._learner, batches)
            )

    def steps_per_call(self) -> int:
        """The most that the next call should take. It changes no result."""
        if not self.on_cpu:
            return self.room
        in_time = int(_LONGEST_CALL_SECONDS / self._step_seconds) if self._step_seconds else 1
        return max(min(in_time, self.room), 1)

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)

    def _initial_state(self, key: Array) -> Tree:
        return self._learner.init(jax_setup.keys_from(key))

    def _copied_params(self, state: Tree) -> Tree:
        return jax.tree.map(jnp.copy, self._learner.policy_params(state))

    @property
    def device_kind(self) -> str:
        return str(self.device.device_kind)

    def describe(self) -> str:
        if not self.on_cpu:
            return f"{self.device.platform.upper()} {self.device.id} ({self.device_kind})"
        return f"the CPU with {self.threads} thread{'s' * (self.threads > 1)}"

    def free_device_bytes(self) -> int:
        """What an accelerator could still hold for this process, or 0 if that is not known."""
        statistics = self.device.memory_stats() or {}
        return int(statistics.get("bytes_limit", 0) - statistics.get("bytes_in_use", 0))

    def state_bytes(self) -> int:
        return sum(leaf.nbytes for leaf in jax.tree.leaves(self._state))

    def initialise(self) -> None:
        self._state = self._init(self._key)

    def start_export(self) -> Tree:
        """What the policy needs, as arrays that later steps leave alone. It does not wait."""
        params = self._export(self._state)
        return params if self.on_cpu else jax.copy_to_host_async(params)

    def params(self) -> Tree:
        """What the policy needs, as NumPy arrays."""
        return jax.tree.map(np.asarray, self.start_export())

    def load(self, batch: Batch) -> Batch:
        """Starts to copy the batch to the device. Any thread may call it."""
        return batch if self.on_cpu else jax.device_put(batch, self.device)

    def _arguments(self, batch: Batch, count: int) -> tuple[Any, ...]:
        return (batch,) if self.room == 1 else (batch, np.int32(count))

    def _is_sliced(self) -> bool:
        return self._slices > 1 and self.loss_allows_slices is not False

    def rehearse(self, batch: Batch) -> float:
        """Compiles the step on a batch whose result is dropped. Returns its time on one thread."""
        if not self._compute.jit:  # A breakpoint in the loss must meet real data.
            return 0.0
        function, arguments, calls = self._whole, self._arguments(batch, 1), 1
        if self._is_sliced():
            function, calls = self._gradient, self._slices
            arguments = (slices.split(batch, calls)[0],)
        function.prepare(self._state, *arguments)
        with activity.doing("trying a learner step"), interrupts.interruptible():
            for _ in range(2):
                state = self._state if self.on_cpu else jax.tree.map(jnp.copy, self._state)
                start = time.perf_counter()
                result = jax.block_until_ready(function(state, *arguments))
                seconds = time.perf_counter() - start
        if self._is_sliced():
            self._apply.prepare(self._state, [result] * self._slices)
        return seconds * calls

    def prepare_step(self, batch: Batch, count: int = 1) -> Callable[[], Outcome]:
        """Does the work that can be abandoned. Returns the quick rest, which changes the state.

        An accelerator may still be at work after both.
        """
        start, arguments = time.perf_counter(), self._arguments(batch, count)
        if not self.on_cpu:
            self._whole.prepare(self._state, *arguments)
            return lambda: jax.copy_to_host_async(self._keep(self._whole(self._state, *arguments)))
        with interrupts.interruptible():
            if self._is_sliced() and (parts := self._slice_gradients(batch)):
                self._apply.prepare(self._state, parts)
                return lambda: self._keep(self._apply(self._state, parts))
            result = jax.block_until_ready(self._whole(self._state, *arguments))
        self._step_seconds = (time.perf_counter() - start) / count
        return lambda: self._keep(result)

    def _keep(self, result: tuple[Tree, Outcome]) -> Outcome:
        self._state, outcome = result
        return outcome

    def step(self, batch: Batch) -> Outcome:
        return self.prepare_step(batch)()

    def _slice_gradients(self, batch: Batch) -> list[LearnerOutput] | None:
        """None if the loss turns out not to allow slices."""

        def gradient(piece: Batch) -> LearnerOutput:
            interrupts.check()
            return jax.block_until_ready(self._gradient(self._state, piece))

        pieces = slices.split(batch, self._slices)
        if self.threads == 1 or not self._compute.jit:
            parts = [gradient(piece) for piece in pieces]
        else:
            futures = [self._pool.submit(gradient, piece) for piece in pieces]
            parts = [interrupts.wait(future) for future in futures]
        if self.loss_allows_slices is None:
            self._check_slices(pieces[:2], parts[:2])
        return parts if self.loss_allows_slices else None

    def _check_slices(self, pieces: list[Batch], parts: list[LearnerOutput]) -> None:
        """An accelerator takes the batch whole, and a CPU must arrive at the same loss."""
        gradient = self._compiled("the check of the loss", self._slice_gradient)
        together = gradient(self._state, columns.joined(pieces))
        self.loss_allows_slices = slices.agree(together, parts, self._compute.precision)
        if not self.loss_allows_slices:
            notice = (
                "The loss is no mean over items: slices of a batch give another gradient than the "
                "whole. The learner takes each batch whole, as on a GPU, and so uses one core."
            )
            events.notify(notice)

    def save(self) -> dict[str, np.ndarray]:
        """The state's arrays by their paths."""
        return {
            jax.tree_util.keystr(path): np.array(jax.random.key_data(x) if _is_key(x) else x)
            for path, x in jax.tree_util.tree_leaves_with_path(self._state)
        }

    def restore(self, saved: dict[str, np.ndarray]) -> None:
        with jax_setup.tracing(self._compute, self.device):
            template = jax.eval_shape(self._initial_state, self._key)
        paths, structure = jax.tree_util.tree_flatten_with_path(template)
        wanted = {jax.tree_util.keystr(path): like for path, like in paths}
        saved = _with_counts_of(wanted, saved)
        found = {
            name: jax_setup.keys_from(x) if name in wanted and _is_key(wanted[name]) else x
            for name, x in saved.items()
        }
        for name in wanted | found:
            now, then = (
                f"{side[name].dtype}{list(side[name].shape)}" if name in side else "absent"
                for side in (wanted, found)
            )
            if now != then:
                raise ConfigError(
                    f"The stored learner does not fit this agent: state{name} was {then} and is "
                    f"now {now}. Go back to the earlier settings, or use a new --run_dir."
                )
        leaves = [jnp.copy(jax.device_put(found[name], self.device)) for name in wanted]
        self._state = jax.tree.unflatten(structure, leaves)
