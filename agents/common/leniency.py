"""Lets a learner overlook penalties until it has some skill."""

import jax.numpy as jnp

from acmelite.agents.base import State
from acmelite.builder import Learner, LearnerOutput
from acmelite.experience import Batch


def without_early_penalties(inner: Learner, learner_steps: int) -> Learner:
    """Negative rewards count as 0 for that many steps of a learner that `descend` made.

    Replay keeps the true rewards, and the logs and the evaluations show them.
    """
    step = inner.sliced()

    def gradient(state: State, batch: Batch) -> LearnerOutput:
        reward = batch.data.reward
        reward = jnp.where(state.steps < learner_steps, jnp.maximum(reward, 0), reward)
        return step.gradient(state, batch._replace(data=batch.data._replace(reward=reward)))

    return inner._replace(step=step._replace(gradient=gradient))
