"""Finds, before a run, the settings with which a table would block both inserts and samples."""

import math

from acmelite.errors import ConfigError
from acmelite.replay.rate_limiters import RateLimiter


def check(
    name: str, max_size: int, limiter: RateLimiter, max_times_sampled: int, batch_size: int
) -> None:
    """Refuses a table that could admit neither one insert nor a whole batch."""
    if batch_size > max_size:
        raise ConfigError(
            f"batch_size={batch_size} can never be sampled from a table of "
            f"max_size={max_size}. Raise max_size to {batch_size} or more."
        )
    if limiter.can_deadlock(batch_size):
        raise ConfigError(
            f"Table {name!r} could block both inserts and batches of {batch_size}, as its "
            f"limiter allows only {limiter.min_diff:g} to {limiter.max_diff:g} samples to be "
            f"owed. {limiter.advice(batch_size)}"
        )
    # What follows can happen only if samples delete items, and the limiter can block inserts.
    if max_times_sampled == 0 or math.isinf(limiter.max_diff):
        return
    if limiter.samples_per_insert > max_times_sampled:
        raise ConfigError(
            f"samples_per_insert={limiter.samples_per_insert:g} cannot be kept when items are "
            f"deleted after max_times_sampled={max_times_sampled}. Raise max_times_sampled to "
            f"{math.ceil(limiter.samples_per_insert)} or more."
        )
    samples_each_item_once = limiter.samples_per_insert == max_times_sampled == 1
    is_queue = samples_each_item_once and batch_size <= limiter.max_diff <= max_size
    if not is_queue and limiter.min_size_to_sample < batch_size:
        raise ConfigError(
            f"Table {name!r} could run out of items for a batch of {batch_size} while its "
            f"limiter blocks inserts. Raise min_size_to_sample to {batch_size} or more, or, "
            "for a queue, make max_size equal to the limiter's size."
        )
