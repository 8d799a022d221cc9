"""Writes an episode as an MP4 file."""

import contextlib
import fractions
import itertools
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from acmelite import trees
from acmelite.environments import EnvironmentFactory
from acmelite.errors import ConfigError
from acmelite.system import extras

_LEAST_HEIGHT = 400  # Smaller pictures are enlarged, so that compression keeps their pixels sharp.


def check(path: Path, environment: EnvironmentFactory) -> None:
    """Refuses, before any episode is played, what `write` would fail on."""
    if path.suffix.lower() != ".mp4" or not path.parent.is_dir() or path.is_dir():
        raise ConfigError(f"Cannot write the video {path}. Give a .mp4 file in an existing folder.")
    extras.load("av", "--video", "video")
    list(environment.film(0, []))


def _colour(picture: np.ndarray) -> np.ndarray:
    """As RGB, enlarged, and with the even sides that H.264 needs."""
    picture = np.atleast_3d(picture)
    if picture.shape[2] != 3:  # Of a stack of grey frames, the last is the newest.
        picture = picture[..., -1:].repeat(3, axis=2)
    scale = math.ceil(_LEAST_HEIGHT / len(picture))
    picture = picture.repeat(scale, axis=0).repeat(scale, axis=1)
    return np.ascontiguousarray(picture[: len(picture) // 2 * 2, : picture.shape[1] // 2 * 2])


def write(
    path: Path, environment: EnvironmentFactory, seed: int, actions: Sequence[trees.Tree]
) -> float:
    """Plays the episode again, and returns what it earned this time."""
    av = extras.load("av", "--video", "video")
    film = environment.film(seed, actions)
    first = next(film)
    partial = path.with_name(f".{path.name}.partial")
    total = 0.0
    try:
        with av.open(str(partial), "w", format="mp4") as container:
            rate = fractions.Fraction(environment.steps_per_second).limit_denominator(100)
            stream = container.add_stream("h264", rate, options={"preset": "veryfast"})
            height, width, _ = _colour(first[0]).shape
            stream.codec_context.height = height
            stream.codec_context.width = width
            for picture, reward in itertools.chain([first], film):
                container.mux(stream.encode(av.VideoFrame.from_ndarray(_colour(picture), "rgb24")))
                total += reward
            container.mux(stream.encode())
        partial.replace(path)
    except OSError as error:
        raise ConfigError(f"Cannot write {path}: {error}. Choose another --video.") from error
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()
    return total
