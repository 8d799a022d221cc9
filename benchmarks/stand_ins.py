"""Environments and learners that cost next to nothing, so that a run shows its data path.

This module also runs on the last release, so it uses only what that has.
"""

import dataclasses
import json
import sys
import threading
import time
from collections.abc import Collection, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from dm_env import specs as dm_specs

import acmelite
from acmelite import agents, specs
from acmelite.agents.wrappers import Wrapper
from acmelite.builder import Builder, Learner, Policy
from acmelite.environments import EnvironmentFactory
from acmelite.environments.base import VectorEnvironment, VectorStep


class _Playback(VectorEnvironment):
    def __init__(self, spec: specs.EnvironmentSpec, tape: np.ndarray, indices: range) -> None:
        self.spec, self._tape = spec, tape
        self._places = np.array(indices) * 37 % len(tape)

    def advance(
        self, actions: Any, resets: Mapping[int, int | None], idle: Collection[int] = ()
    ) -> VectorStep:
        self._places = (self._places + 1) % len(self._tape)
        last = self._places == len(self._tape) - 1
        last[list(resets)] = False
        reward = (actions == self._places % 2) * 0.01
        return VectorStep(self._tape[self._places], reward, (~last).astype(np.float32), last)

    def close(self) -> None:
        pass


@dataclasses.dataclass
class Playback(EnvironmentFactory):
    """Shows the observations of an .npy file, whatever the actions. One pass is an episode."""

    path: str
    name = "Playback"

    def create(self, indices: range, threads: int = 1) -> VectorEnvironment:
        tape = np.asarray(np.load(self.path, mmap_mode="r"))
        observation, is_atari = dm_specs.Array(tape.shape[1:], tape.dtype), tape.ndim == 3
        action = dm_specs.DiscreteArray(9 if is_atari else 2, np.int32)
        spec = specs.EnvironmentSpec(observation, action, 4 if is_atari else 1)
        return _Playback(spec, tape, indices)


def _name_learner_thread() -> None:
    """For `watching`. In the release there is none: the main thread takes the steps."""
    while not (found := [thread for thread in threading.enumerate() if thread.name == "learner"]):
        time.sleep(1)
    print(f"learner thread: {found[0].native_id}", flush=True)


@dataclasses.dataclass(frozen=True)
class WithoutNetworks(Wrapper):
    """The inner agent's tables and its shapes of parameters and extras, with no arithmetic."""

    sleep_seconds: float = 0.0  # In each learner step.

    def make_policy(self, spec: specs.EnvironmentSpec) -> Policy:
        inner = self.inner.make_policy(spec)

        def act(params: Any, carry: Any, inputs: Any, keys: Any) -> Any:
            noise = jax.vmap(jax.random.uniform)(keys)
            _, extras, _ = jax.eval_shape(inner.act, params, carry, inputs, keys)
            action = (noise * spec.action.num_values).astype(jnp.int32)
            return action, jax.tree.map(lambda _: noise, extras), carry

        return Policy(act, inner.initial_carry)

    def make_learner(self, spec: specs.EnvironmentSpec) -> Learner:
        threading.Thread(target=_name_learner_thread, daemon=True).start()
        inner = self.inner.make_learner(spec)
        shapes = jax.eval_shape(lambda: inner.policy_params(inner.init(jax.random.key(0))))
        has_priorities = any(feed.priority for feed in self.make_feeds(spec))

        def sleep(value: np.ndarray) -> np.ndarray:
            time.sleep(self.sleep_seconds)
            return value

        def step(state: Any, batch: Any) -> Any:
            if self.sleep_seconds:
                state = jax.pure_callback(sleep, jax.ShapeDtypeStruct((), state.dtype), state)
            # It reads a number from every part of the batch, so that none can be left out.
            corners = (leaf[(0,) * leaf.ndim].astype(float) for leaf in jax.tree.leaves(batch.data))
            priorities = jax.vmap(jax.random.uniform)(batch.key) if has_priorities else None
            return jnp.sin(state + sum(corners)), priorities, {}

        def policy_params(state: Any) -> Any:
            return jax.tree.map(lambda like: jnp.full(like.shape, state, like.dtype), shapes)

        return Learner(lambda key: jnp.float32(0), step, policy_params)


@dataclasses.dataclass(frozen=True)
class Job:
    agent: str
    tape: str | None  # For `Playback`. With None, the environment is Pong itself.
    preset: str | None = None
    config: dict[str, Any] = dataclasses.field(default_factory=dict)
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)
    with_networks: bool = True
    sleep_seconds: float = 0.0

    def builder(self) -> Builder:
        module = agents.named(self.agent)
        base = module.PRESETS[self.preset] if self.preset else module.CONFIG()
        builder = module.BUILDER(dataclasses.replace(base, **self.config))
        return builder if self.with_networks else WithoutNetworks(builder, self.sleep_seconds)

    def command(self, run_dir: str) -> list[str]:
        job = json.dumps(dataclasses.asdict(self))
        return [sys.executable, "-m", "benchmarks.stand_ins", job, run_dir]


def main() -> None:
    job, run_dir = Job(**json.loads(sys.argv[1])), sys.argv[2]
    fixed = {"run_distributed": True, "num_steps": 10**12, "log_seconds": 0.5}
    quiet = {"checkpoint_replay": "never", "check_resources": False, "tensorboard": False}
    environment = Playback(job.tape) if job.tape else "Pong"
    acmelite.run(job.builder(), environment, run_dir=run_dir, **fixed | quiet | job.settings)


if __name__ == "__main__":
    main()
