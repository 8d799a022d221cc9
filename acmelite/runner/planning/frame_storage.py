"""Chooses where replay keeps its observations. The choice never changes the result."""

import contextlib
import math
from collections.abc import Sequence
from typing import NamedTuple

import jax

from acmelite import launch, trees
from acmelite.builder import Rollout
from acmelite.errors import ConfigError
from acmelite.replay import frames, pages
from acmelite.replay.store import Feed, steps_held
from acmelite.runner.replay_nodes.shards import ShardedFrames, Shards
from acmelite.runner.settings import RunSettings
from acmelite.runner.training.device_frames import DeviceFrames
from acmelite.system import host
from acmelite.trees import Tree

ALWAYS_RAW_BYTES = 256 * 2**20
_SHARE_OF_MEMORY = 1 / 3  # Of a host or a device. The rest is for the learner, and for other runs.
_SMALLEST_ON_DEVICE = 1024  # Bytes per observation. Smaller ones cost little to upload again.
_MOST_THREADS = 8


class PageCounts(NamedTuple):
    in_tables: int  # When they are full.
    in_use: int  # About the most, with unfinished items and with pages that are not yet swept.


def pages_needed(feeds: Sequence[Feed], layout: pages.Layout, rollout: Rollout) -> PageCounts:
    in_tables = math.ceil(sum(map(steps_held, feeds)) / layout.page_steps)
    unfinished = max(layout.span(feed.adder.length) for feed in feeds) + 2
    return PageCounts(
        in_tables, pages.most_in_use(in_tables + rollout.num_environments * unfinished)
    )


def automatic(frame_bytes: int, table_bytes: int, accelerator_bytes: int | None) -> list[str]:
    """The kinds that fit, the fastest first. `accelerator_bytes` is None on a CPU.

    Beside a CPU's step, decompression costs next to nothing, so memory counts for more there.
    """
    if accelerator_bytes is None:
        return ["raw" if table_bytes <= ALWAYS_RAW_BYTES else "compressed"]
    fits_host = table_bytes <= max(_SHARE_OF_MEMORY * host.available_memory(), ALWAYS_RAW_BYTES)
    on_host = "raw" if fits_host else "compressed"
    if frame_bytes >= _SMALLEST_ON_DEVICE and table_bytes <= _SHARE_OF_MEMORY * accelerator_bytes:
        return ["device", on_host]
    return [on_host]


def make(
    settings: RunSettings,
    observation: Tree,
    layout: pages.Layout,
    counts: PageCounts,
    device: jax.Device,
    accelerator_bytes: int | None,
    shards: Sequence[launch.Handle] = (),
) -> frames.FrameStorage:
    threads = 1 if accelerator_bytes is None else min(max(host.cores() // 4, 2), _MOST_THREADS)
    if shards:
        return ShardedFrames(observation, layout.page_steps, threads, Shards(shards))
    frame_bytes = trees.nbytes(observation)
    page_count = counts.in_use
    page_bytes = layout.page_steps * frame_bytes
    total_bytes = page_count * page_bytes
    if settings.frame_storage != "auto":
        kinds = [settings.frame_storage]
    elif settings.replay == "reverb":
        kinds = ["raw"]  # Reverb holds the tables' frames, and these are only passing through.
    else:
        kinds = automatic(frame_bytes, counts.in_tables * page_bytes, accelerator_bytes)
    for kind in kinds:
        if kind == "compressed":
            return frames.CompressedFrames(observation, layout.page_steps, threads)
        if kind == "raw":
            reserved = page_count if total_bytes <= host.available_memory() else 1
            return frames.RawFrames(observation, layout.page_steps, threads, reserved)
        device_bytes = accelerator_bytes if accelerator_bytes else host.available_memory()
        if total_bytes <= device_bytes:
            with contextlib.suppress(jax.errors.JaxRuntimeError):  # Another job took the memory.
                return DeviceFrames(observation, layout.page_steps, device, page_count)
    raise ConfigError(
        f"Replay's observations need {host.format_bytes(total_bytes)}, which the learner's device "
        "does not have free. Leave out --frame_storage=device, which changes no result."
    )
