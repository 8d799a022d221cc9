"""Replay's pages on the learner's device, for items that are whole unrolls.

Such an item is the last record of one page and all of the next. Pages have the numbers that the
store gives them, so the store can go on deciding which items there are, and which are drawn.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from acmelite import trees
from acmelite.adders import Adder, Unrolls, WithLastActionAndReward
from acmelite.environments.jax_dynamics import where_rows
from acmelite.experience import Array, ObservationActionReward, Records, Trajectory
from acmelite.replay import columns, pages
from acmelite.replay.store import Store
from acmelite.trees import Tree


class Pages(NamedTuple):
    steps: Records  # [pages, page_steps, ...] Without the carry.
    first_carry: Tree  # [pages, ...] Of each page's first record.


def can_hold(adder: Adder, unroll_length: int) -> bool:
    """Whether each of the adder's items is one unroll of one environment."""
    if type(adder) is WithLastActionAndReward:
        adder = adder.inner
    return type(adder) is Unrolls and adder.length == unroll_length


def capacity(store: Store, environments: int) -> int:
    """No page has this number or a higher one, with that many environments in the run."""
    items = store.feeds[0].table.max_size + 1 + 2 * environments  # In the table, or waiting.
    # An item names two pages, and an environment's stream three.
    return pages.most_in_use(2 * items + 3 * environments) + 2 * environments + 1


def write(held: Pages, numbers: Array, records: Records) -> Pages:
    """Stores [E, T] records in those E pages."""
    new = Pages(records._replace(carry=()), jax.tree.map(lambda leaf: leaf[:, 0], records.carry))
    # With unique indices, a deterministic scatter needs no sort.
    return jax.tree.map(lambda old, rows: old.at[numbers].set(rows, unique_indices=True), held, new)


def _rows(tree: Tree, index: Tree) -> Tree:
    return jax.tree.map(lambda leaf: leaf.at[index].get(mode="promise_in_bounds"), tree)


def gather(held: Pages, numbers: Array, adder: Adder) -> Trajectory:
    """What `replay.batches.Gatherer` makes of the items with these [B, 2] pages."""
    before = _rows(held.steps, (numbers[:, 0], -1))
    own = _rows(held.steps, numbers[:, 1])
    steps = jax.tree.map(lambda one, rest: jnp.concatenate([one[:, None], rest], 1), before, own)
    first = steps.episode_step == 0
    observation = steps.observation
    if adder.observes_last_action_and_reward:
        led_to = steps.action, steps.reward
        action, reward = jax.vmap(where_rows)(first, jax.tree.map(jnp.zeros_like, led_to), led_to)
        observation = ObservationActionReward(observation, action, reward)
    return Trajectory(
        observation=observation,
        first=first,
        action=own.action,
        extras=own.extras,
        reward=own.reward,
        discount=own.discount,
        mask=~steps.last[:, :-1],
        carry=_rows(held.first_carry, numbers[:, 1]),
        previous_reward=before.reward,
    )


def _items_in(store: Store) -> list[pages.Items]:
    """Views of the items that are in the table, or that wait for it."""
    in_table = store.feeds[0].table.items_by_slot()
    waiting = [new.items for new in store.pending[0]]
    return [in_table, *waiting] if in_table else waiting


def _pages_in_use(store: Store) -> np.ndarray:
    references = [*(items.pages for items in _items_in(store)), *store.pages_outside_tables()]
    return np.flatnonzero(store.pages.named_in(references))[1:]  # Page 0 holds zeros.


def read_from(store: Store, page_count: int) -> Pages:
    """The store's content, in NumPy, with room for that many pages."""
    store.assembler.finish()
    record = store.steps.record
    page_steps = store.steps.layout.page_steps
    in_use = _pages_in_use(store)
    addresses = in_use[:, None] * page_steps + np.arange(page_steps)
    (observation,) = store.steps.frames.read([addresses])
    stored = trees.map_leaves(lambda leaf: leaf[addresses], store.steps.outcomes)._replace(
        carry=(), observation=trees.unflatten(record.observation, observation)
    )

    def spread(rows: np.ndarray) -> np.ndarray:
        column = np.zeros((page_count, *rows.shape[1:]), rows.dtype)
        column[in_use] = rows
        return column

    carry = [np.zeros((page_count, *like.shape), like.dtype) for like in trees.leaves(record.carry)]
    for items in _items_in(store):
        for column, rows in zip(carry, items.carry, strict=True):
            column[items.pages[:, 1]] = rows
    return Pages(trees.map_leaves(spread, stored), trees.unflatten(record.carry, carry))


def write_to(store: Store, held: Pages) -> None:
    """Undoes `read_from`: gives the store's pages and items their content. `held` is in NumPy."""
    in_use = _pages_in_use(store)
    store.assembler.write(store.steps.write, in_use, columns.rows_of(held.steps, in_use))
    for items in _items_in(store):
        for rows, column in zip(items.carry, trees.leaves(held.first_carry), strict=True):
            rows[...] = column[items.pages[:, 1]]
