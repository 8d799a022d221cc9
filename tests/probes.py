"""A minimal agent that shows what the runner does, and a short way from environments to batches."""

import dataclasses
import functools
import time
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from acmelite import adders, environments, replay, trees
from acmelite.builder import Builder, Feed, Learner, Policy, Rollout
from acmelite.replay.pages import Layout
from acmelite.replay.store import Store
from acmelite.runner import jax_setup, stacking
from acmelite.runner.actors.actor import Actor
from acmelite.runner.actors.journal import Bookmark
from acmelite.runner.experiment import Experiment
from acmelite.runner.planning import frame_storage
from acmelite.runner.settings import RunSettings


def queue(size=1000):
    fifo = replay.selectors.Fifo()
    return replay.Table("queue", fifo, fifo, size, replay.rate_limiters.Queue(size), 1)


def ratio_table(ratio, min_size, buffer, size=200):
    limiter = replay.rate_limiters.SampleToInsertRatio(ratio, min_size, buffer)
    selectors = replay.selectors
    return replay.Table("ratio", selectors.Prioritized(1), selectors.Fifo(), size, limiter)


@dataclasses.dataclass(frozen=True)
class Probe(Builder):
    """Acts at random. Its carry counts steps, and its parameters are a checksum of all batches."""

    table: Callable = queue
    adder: adders.Adder = dataclasses.field(default_factory=lambda: adders.Unrolls(4))
    batch_size: int = 2
    rollout: Rollout = dataclasses.field(default_factory=lambda: Rollout(2, 2, 4, 1))
    step_seconds: float = 0
    nan_at: int = -1
    name = "probe"

    def hyperparameters(self):
        return {"batch_size": self.batch_size}

    def make_rollout(self):
        return self.rollout

    def make_feeds(self, spec):
        return [Feed(self.table(), self.adder, self.batch_size)]

    def make_policy(self, spec):
        def act(params, carry, inputs, keys):
            action = jax.vmap(lambda k: jax.random.randint(k, (), 0, spec.action.num_values))(keys)
            extras = {"seen": inputs.observation, "version": carry * 0 + params["steps"]}
            return action, extras, carry + 1

        return Policy(act, lambda size: jnp.zeros(size, jnp.int32))

    def make_learner(self, spec):
        def step(state, batch):
            noise = jax.vmap(jax.random.uniform)(batch.key)
            if self.step_seconds:
                wait = functools.partial(_after, self.step_seconds)
                noise = jax.pure_callback(wait, jax.eval_shape(lambda: noise), noise)
            leaves = jax.tree.leaves((batch.data, batch.probability, noise))
            total = sum(jnp.sum(leaf.astype(jnp.float32)) for leaf in leaves)
            state = {"steps": state["steps"] + 1, "sum": jnp.sin(state["sum"]) + total}
            loss = jnp.where(state["steps"] == self.nan_at, jnp.nan, total)
            return state, noise + jnp.abs(jnp.sin(state["sum"])), {"loss": loss}

        def init(key):
            return {"steps": jnp.int32(0), "sum": jax.random.uniform(key)}

        return Learner(init, step, lambda state: state)


def _after(seconds, value):
    time.sleep(seconds)
    return value


PARAMS = {"steps": np.int32(0), "sum": np.float32(0)}


def actor_for(factory, builder, seed=0):
    if not isinstance(factory, environments.EnvironmentFactory):
        factory = environments.from_gymnasium(factory)
    settings, spec = RunSettings(seed=seed), factory.read_spec()
    how = jax_setup.choose(settings, print)
    return Actor(Experiment(builder, factory, spec, settings, how, {})), spec


def store_for(feeds, records, page_steps, frame_stack=1, storage="raw", threaded=False):
    record = trees.map_leaves(lambda leaf: np.asarray(leaf[0, 0]), records)
    layout, settings = Layout(page_steps, frame_stack - 1), RunSettings(frame_storage=storage)
    device = jax.devices()[0]
    frames = frame_storage.make(
        settings, record.observation, layout, frame_storage.PageCounts(2, 2), device, None
    )
    return Store(feeds, record, layout, frames, 0, threaded)


def next_batch(store, most=1):
    draw = store.draw(most)
    return draw, store.assembler.submit(store.assemble, draw).result()


def items(factory, adder, count, unroll_length=4, storage="raw"):
    """The first `count` items of one environment, as one batch with its frames stacked."""
    builder = Probe(adder=adder, batch_size=count, rollout=Rollout(1, 1, unroll_length, 0))
    actor, spec = actor_for(factory, builder)
    actor.open(0, Bookmark())
    unroll = actor.unroll(0, 0, PARAMS)
    store = store_for(
        builder.make_feeds(spec), unroll.records, unroll_length, spec.frame_stack, storage
    )
    while not store.can_sample():
        store.add(range(1), unroll.records, unroll.fresh)
        store.insert()
        unroll = actor.unroll(0, 0, PARAMS, storage == "compressed")
    return jax.tree.map(np.asarray, stacking.expand(next_batch(store)[1]))
