"""A builder's learner, compiled for its device, with its state."""

import concurrent.futures
import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from acmelite import seeding, trees
from acmelite.builder import Metrics, SlicedStep
from acmelite.errors import ConfigError
from acmelite.experience import Array, Batch
from acmelite.runner import jax_setup, stacking
from acmelite.runner.experiment import Experiment
from acmelite.runner.planning import placement
from acmelite.system import activity, host, interrupts
from acmelite.trees import Tree


def _on_device(batch: Batch) -> Batch:
    return batch._replace(data=stacking.expand(batch.data), key=jax_setup.keys_from(batch.key))


def _mean(parts: list[Tree]) -> Tree:
    return jax.tree.map(lambda *x: sum(x[1:], x[0]) / len(x), *parts)


def _is_cpu(device: Any) -> bool:
    return bool(device.platform == "cpu")


def _is_key(leaf: Any) -> bool:
    return bool(jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key))


class Learning:
    def __init__(self, experiment: Experiment, batch_size: int) -> None:
        self._learner = learner = experiment.builder.make_learner(experiment.spec)
        self._compute, self.device = experiment.compute, jax.local_devices()[0]
        self._key = seeding.key_data(experiment.settings.seed, seeding.Purpose.PARAMETERS)
        self.on_cpu = _is_cpu(self.device)
        self._batch_size, self._slices, self._state = batch_size, 1, None
        if isinstance(learner.step, SlicedStep) and self.on_cpu:
            sizes = range(min(learner.step.slice_size, batch_size), 0, -1)
            self._slices = batch_size // next(size for size in sizes if batch_size % size == 0)
        self.threads = placement.learner_threads(experiment.settings, host.cores(), self._slices)
        self._pool = concurrent.futures.ThreadPoolExecutor(self.threads)

        def compiled(
            name: str, function: Any, *donate: int, once: bool = False
        ) -> jax_setup.Compiled:
            return jax_setup.Compiled(name, function, self._compute, self.device, donate, once)

        # A CPU step keeps its input, so that it can be abandoned and the state still be saved.
        self._whole = compiled("the learner's step", self._step, *([] if self.on_cpu else [0]))
        self._gradient = compiled("the gradient", self._slice_gradient)
        self._apply = compiled("the optimiser", self._apply_mean, 0)
        self._export = compiled("the export of parameters", self._copied_params)
        self._init = compiled("the initial parameters", self._initial_state, once=True)

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)

    def _initial_state(self, key: Array) -> Tree:
        return self._learner.init(jax_setup.keys_from(key))

    def _copied_params(self, state: Tree) -> Tree:
        return jax.tree.map(jnp.copy, self._learner.policy_params(state))

    def _step(self, state: Tree, batch: Batch) -> Any:
        return self._learner.step(state, _on_device(batch))

    def _slice_gradient(self, state: Tree, batch: Batch) -> Any:
        assert isinstance(self._learner.step, SlicedStep)
        return self._learner.step.gradient(state, _on_device(batch))

    def _apply_mean(self, state: Tree, parts: list[Any]) -> Any:
        assert isinstance(self._learner.step, SlicedStep)
        gradients, priorities, metrics = map(list, zip(*parts, strict=True))
        joined = None if priorities[0] is None else jnp.concatenate(priorities)
        # Without the barrier, XLA sums the slices anew for each use of the gradient.
        gradient = jax.lax.optimization_barrier(_mean(gradients))
        return self._learner.step.apply(state, gradient), joined, _mean(metrics)

    def describe(self) -> str:
        if not self.on_cpu:
            return f"{self.device.platform.upper()} {self.device.id} ({self.device.device_kind})"
        return f"the CPU with {self.threads} thread{'s' * (self.threads > 1)}"

    def state_bytes(self) -> int:
        return sum(leaf.nbytes for leaf in jax.tree.leaves(self._state))

    def initialise(self) -> None:
        self._state = self._init(self._key)

    def params(self) -> Tree:
        """What the policy needs, as NumPy arrays that later steps leave alone."""
        return jax.tree.map(np.asarray, self._export(self._state))

    def _sliced(self, batch: Batch) -> list[Batch]:
        size = self._batch_size // self._slices
        starts = range(0, self._batch_size, size)
        return [trees.map_leaves(lambda x, i=i: x[i : i + size], batch) for i in starts]

    def rehearse(self, batch: Batch) -> float:
        """Compiles the step on a batch whose result is dropped. Returns its time on one thread."""
        if not self._compute.jit:  # A breakpoint in the loss must meet real data.
            return 0.0
        function, piece = self._whole, batch
        if self._slices > 1:
            function, piece = self._gradient, self._sliced(batch)[0]
        function.prepare(self._state, piece)
        with activity.doing("trying a learner step"), interrupts.interruptible():
            for _ in range(2):
                state = self._state if self.on_cpu else jax.tree.map(jnp.copy, self._state)
                start = time.perf_counter()
                result = jax.block_until_ready(function(state, piece))
                seconds = time.perf_counter() - start
        if self._slices > 1:
            self._apply.prepare(self._state, [result] * self._slices)
        return seconds * self._slices

    def step(self, batch: Batch) -> tuple[Array | None, Metrics]:
        """If this raises, the state is as before. An accelerator may still be at work after it."""
        if not self.on_cpu:
            result = self._whole(self._state, jax.device_put(batch, self.device))
        elif self._slices == 1:
            with interrupts.interruptible():
                result = jax.block_until_ready(self._whole(self._state, batch))
        else:
            with interrupts.interruptible():
                parts = self._gradients(self._sliced(batch))
            result = self._apply(self._state, parts)
        self._state, priorities, metrics = result
        return priorities, metrics

    def _gradients(self, slices: list[Batch]) -> list[Any]:
        def gradient(piece: Batch) -> Any:
            interrupts.check()
            return jax.block_until_ready(self._gradient(self._state, piece))

        if self.threads == 1 or not self._compute.jit:
            return [gradient(piece) for piece in slices]
        return [interrupts.wait(f) for f in [self._pool.submit(gradient, s) for s in slices]]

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
