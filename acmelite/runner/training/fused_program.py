"""Many unrolls and learner steps as one pure function, which follows a plan that it is given.

The counts are inputs, and barriers stand around each unroll and each step. XLA therefore compiles
those as it does by themselves, and neither fusing nor the length of a call changes a bit.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from acmelite.experience import Array, Batch, TimedBatch
from acmelite.runner import plain_trees
from acmelite.runner.actors.compiled_unroll import CompiledUnroll, Counters, GroupState
from acmelite.runner.experiment import Experiment
from acmelite.runner.training import fused_pages, steps
from acmelite.runner.training.steps import Outcome
from acmelite.trees import Tree


class State(NamedTuple):
    """All that stays on the device from one call to the next."""

    learner: Tree
    pages: fused_pages.Pages
    groups: GroupState  # [groups, ...]
    published: Tree  # [slots, ...] The parameters of the latest rounds.


class UnrollPlan(NamedTuple):
    """Every leaf has a row for each unroll that a call has room for."""

    group: Array
    publish_to: Array  # The slot of `published` that gets the learner's parameters beforehand.
    params_from: Array  # The slot with whose parameters the group plays.
    pages: Array  # [E] For its records.
    counters: Counters


class StepPlan(NamedTuple):
    """Every leaf has a row for each learner step that a call has room for."""

    pages: Array  # [B, 2] Of the batch's items.
    probability: Array
    table_size: Array
    key: Array


class ActorSteps(NamedTuple):
    """A count that may outgrow 32 bits, in two parts that float32 holds exactly."""

    coarse: Array
    fine: Array

    @classmethod
    def of(cls, count: int) -> "ActorSteps":
        fine = count % 2**20
        return cls(np.float32(count - fine), np.int32(fine))


class Plan(NamedTuple):
    """Turn 0 is the steps before the first unroll. Each later turn is an unroll and its steps."""

    unroll_count: Array
    unrolls: UnrollPlan
    steps: StepPlan
    step_bounds: Array  # Turn i takes the steps from entry i up to entry i + 1.
    actor_steps: ActorSteps  # Before the call.
    learner_steps: Array


class Report(NamedTuple):
    """What the host needs of each unroll. Every leaf is [unrolls, E, T]."""

    reward: Array
    episode_step: Array
    last: Array
    faults: Array


class _Acting(NamedTuple):
    """What an unroll changes."""

    pages: fused_pages.Pages
    groups: GroupState
    published: Tree
    reports: Report
    actor_steps: ActorSteps


class _Learning(NamedTuple):
    """What a learner step changes."""

    state: Tree
    outcomes: Outcome


def _row(tree: Tree, index: Array) -> Tree:
    return jax.tree.map(lambda x: jax.lax.dynamic_index_in_dim(x, index, keepdims=False), tree)


def _with_row(tree: Tree, index: Array, row: Tree) -> Tree:
    return jax.tree.map(lambda x, y: jax.lax.dynamic_update_index_in_dim(x, y, index, 0), tree, row)


class FusedProgram:
    """`run` is the function to compile."""

    def __init__(self, experiment: Experiment) -> None:
        builder = experiment.builder
        self.unroll = CompiledUnroll(experiment)
        self._rollout = builder.make_rollout()
        self._adder = builder.make_feeds(experiment.spec)[0].adder
        self._learner = plain_trees.learner_of(builder, experiment.spec)
        # It is compiled within the loop. With `jit`, it is traced only once.
        self._one_step = jax.jit(functools.partial(steps.one_step, self._learner))

    def run(self, state: State, plan: Plan) -> tuple[State, Report, Outcome]:
        def take_turn(turn: Array, carried: tuple[_Acting, _Learning]) -> tuple[_Acting, _Learning]:
            acting, learning = carried
            play = functools.partial(self._play, plan, learning.state)
            # This plays unroll `turn - 1`. Turn 0 plays none, and only learns.
            acting = jax.lax.fori_loop(jnp.maximum(turn - 1, 0), turn, play, acting)
            learn = functools.partial(self._learn, plan, acting)
            first_step, end = plan.step_bounds[turn], plan.step_bounds[turn + 1]
            return acting, jax.lax.fori_loop(first_step, end, learn, learning)

        reports = self._blank_reports(len(plan.unrolls.group))
        acting = _Acting(state.pages, state.groups, state.published, reports, plan.actor_steps)
        learning = _Learning(state.learner, self._blank_outcomes(plan, acting, state.learner))
        acting, learning = jax.lax.fori_loop(
            0, plan.unroll_count + 1, take_turn, (acting, learning)
        )
        state = State(learning.state, acting.pages, acting.groups, acting.published)
        return state, acting.reports, learning.outcomes

    def _blank_reports(self, room: int) -> Report:
        shape = room, self._rollout.group_size, self._rollout.unroll_length
        return Report(*(jnp.zeros(shape, each) for each in (np.float32, np.int32, bool, np.int8)))

    def _blank_outcomes(self, plan: Plan, acting: _Acting, learner_state: Tree) -> Outcome:
        _, shapes = jax.eval_shape(self._one_step, learner_state, self._batch(plan, acting, 0))
        room = len(plan.steps.pages)
        return jax.tree.map(lambda leaf: jnp.zeros((room, *leaf.shape), leaf.dtype), shapes)

    def _play(self, plan: Plan, learner_state: Tree, index: Array, acting: _Acting) -> _Acting:
        planned = _row(plan.unrolls, index)
        newest = jax.lax.optimization_barrier(self._learner.policy_params(learner_state))
        published = _with_row(acting.published, planned.publish_to, newest)
        params = _row(published, planned.params_from)
        inputs = params, _row(acting.groups, planned.group), planned.counters
        played = self.unroll.play(*jax.lax.optimization_barrier(inputs))
        group, records, faults = jax.lax.optimization_barrier(played)
        report = Report(records.reward, records.episode_step, records.last, faults)
        new_steps = jnp.sum(records.episode_step != 0, dtype=np.int32)
        return _Acting(
            pages=fused_pages.write(acting.pages, planned.pages, records),
            groups=_with_row(acting.groups, planned.group, group),
            published=published,
            reports=_with_row(acting.reports, index, report),
            actor_steps=acting.actor_steps._replace(fine=acting.actor_steps.fine + new_steps),
        )

    def _batch(self, plan: Plan, acting: _Acting, index: Array) -> Tree:
        planned = _row(plan.steps, index)
        data = fused_pages.gather(acting.pages, planned.pages, self._adder)
        batch = Batch(data, planned.probability, planned.table_size, planned.key)
        if not self._rollout.timed_batches:
            return batch
        size = len(planned.pages)
        actor_steps = acting.actor_steps.coarse + acting.actor_steps.fine.astype(np.float32)
        return TimedBatch(
            **batch._asdict(),
            actor_steps=jnp.full(size, actor_steps, np.float32),
            learner_steps=jnp.full(size, plan.learner_steps + index, np.int32),
        )

    def _learn(self, plan: Plan, acting: _Acting, index: Array, learning: _Learning) -> _Learning:
        inputs = jax.lax.optimization_barrier((learning.state, self._batch(plan, acting, index)))
        state, outcome = jax.lax.optimization_barrier(self._one_step(*inputs))
        return _Learning(state, _with_row(learning.outcomes, index, outcome))
