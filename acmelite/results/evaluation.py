"""Plays a stored policy, and says how well it does and by which rules."""

import dataclasses
import math
import os
import warnings
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import tqdm

from acmelite import environments, specs
from acmelite.builder import Builder
from acmelite.config import Config, setting
from acmelite.errors import ConfigError
from acmelite.results import statistics
from acmelite.results import video as videos
from acmelite.runner.evaluation import evaluator, saved_policy

_SILENT_SECONDS = 5.0  # A quicker evaluation shows no progress bar.

Rule = str | int | float | bool | None


@dataclasses.dataclass(frozen=True)
class EvaluationSettings(Config):
    episodes: int = setting(30, "Whole episodes to play.", minimum=1, maximum=1_000_000)
    seed: int = setting(0, "Decides the episodes.", minimum=0, maximum=2**63 - 1)


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """What `evaluate` returns. With one episode, there is no standard error and no interval.

    Attributes:
      mean_return: the mean over the episodes.
      standard_error: of that mean.
      interval: of 95%, over episodes. It says nothing of runs with other seeds.
      perfect_share: the share of perfect games, where the environment has a perfect score.
      returns: of each episode.
      lengths: of each episode, in steps.
      protocol: the rules by which they were played.
    """

    mean_return: float
    standard_error: float | None
    interval: tuple[float, float] | None
    perfect_share: float | None
    returns: list[float]
    lengths: list[int]
    protocol: dict[str, Rule]


def player(stored: saved_policy.Stored) -> evaluator.Player:
    """It plays the same episodes as the run's own evaluator would."""
    policy = evaluator.EvaluationPolicy(stored.builder, stored.spec, saved_policy.local_compute())
    return policy.player(stored.params, stored.actor_steps)


def check_fit(stored: saved_policy.Stored, environment: environments.EnvironmentFactory) -> None:
    spec = environment.read_spec()
    then = specs.describe((stored.spec.observation, stored.spec.action))
    now = specs.describe((spec.observation, spec.action))
    if then != now:
        raise ConfigError(
            f"The policy was trained with the observation and action {then}, but this "
            f"{environment.name} has {now}. Evaluate it in an environment with the same."
        )


def summarise(
    episodes: Iterable[evaluator.Played],
    stored: saved_policy.Stored,
    environment: environments.EnvironmentFactory,
    settings: EvaluationSettings,
) -> Evaluation:
    """Plays `episodes`, which are made as they are asked for, under a progress bar."""
    with_bar = tqdm.tqdm(
        episodes,
        total=settings.episodes,
        desc="Playing",
        unit="episode",
        delay=_SILENT_SECONDS,
        leave=False,
        disable=None,
    )
    played = list(with_bar)
    returns = [episode.score for episode in played]
    perfect = environment.perfect_score
    described = environment.describe()
    protocol: dict[str, Rule] = {
        "agent": stored.config["agent"],
        "actor_steps": stored.actor_steps,
        "environment": described["name"],
        "actions": stored.builder.describe_evaluation(),
        "rewards": "unclipped and undiscounted, over whole episodes",
        **dataclasses.asdict(settings),
        **described.get("atari", {}),
    }
    episodes_cut = sum(episode.cut for episode in played)
    if episodes_cut:
        protocol[f"episodes_cut_at_{evaluator.LONGEST_EPISODE}_steps"] = episodes_cut
    return Evaluation(
        mean_return=float(np.mean(returns)),
        standard_error=statistics.standard_error(returns),
        interval=statistics.mean_interval(returns),
        perfect_share=None if perfect is None else float(np.mean(np.array(returns) >= perfect)),
        returns=returns,
        lengths=[episode.length for episode in played],
        protocol=protocol,
    )


def _film(
    path: Path,
    environment: environments.EnvironmentFactory,
    seed: int,
    recording: evaluator.Recording,
) -> None:
    """Plays the recorded episode again, into a video."""
    reward = videos.write(path, environment, evaluator.first_episode_seed(seed), recording.actions)
    if not math.isclose(reward, recording.reward, rel_tol=1e-6, abs_tol=1e-6):
        warnings.warn(
            f"The video's episode earned {reward:g}, and the one that it repeats "
            f"{recording.reward:g}: {environment.name} does not follow from its seed.",
            stacklevel=4,
        )


def of_stored(
    stored: saved_policy.Stored,
    environment: environments.EnvironmentFactory,
    settings: EvaluationSettings,
    video: str | os.PathLike[str] | None,
) -> Evaluation:
    environment = environment.resuming(stored.config["environment"])
    check_fit(stored, environment)
    if environment.notice:
        warnings.warn(environment.notice, stacklevel=3)
    environment = environment.frozen(stored.part.get("statistics", {}))
    path = None if video is None else Path(video).expanduser()
    if path:
        videos.check(path, environment)
    recording = evaluator.Recording()
    episodes = evaluator.play(
        player(stored), environment, settings.episodes, settings.seed, recording
    )
    evaluation = summarise(episodes, stored, environment, settings)
    if path:
        _film(path, environment, settings.seed, recording)
    return evaluation


def evaluate(
    run_dir: str | os.PathLike[str],
    builder: Builder | str | None = None,
    environment: environments.EnvironmentFactory | str | None = None,
    *,
    episodes: int = 30,
    seed: int = 0,
    video: str | os.PathLike[str] | None = None,
) -> Evaluation:
    """Plays whole episodes with the evaluation policy of the run's latest checkpoint.

    Args:
      run_dir: the run. It may still be going.
      builder: as for `load_policy`: a builder of your own, or a name like "my_module:MyBuilder".
      environment: the run's environment, if it was not given by name, or another that fits.
      episodes: how many. Episode i is the same whatever their number.
      seed: decides the episodes.
      video: an MP4 file for the first episode.
    """
    settings = EvaluationSettings(episodes, seed)
    stored = saved_policy.load(run_dir, builder)
    if environment is None:
        environment = named_environment(stored)
    elif isinstance(environment, str):
        environment = environments.make(environment)
    return of_stored(stored, environment, settings, video)


def named_environment(
    stored: saved_policy.Stored, **changes: Rule
) -> environments.EnvironmentFactory:
    """The run's environment, made from its name. `changes` are to the Atari protocol."""
    try:
        return saved_policy.environment_of(stored.config, **changes)
    except ConfigError as error:
        if changes:
            raise
        raise ConfigError(
            f"{error} If the run had an environment of your own, pass it in Python: "
            "acmelite.evaluate(run_dir, environment=...)."
        ) from None
