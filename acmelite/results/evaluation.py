"""Plays a stored policy, and says how well it does and by which rules."""

import dataclasses
import math
import os
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import tqdm

from acmelite import environments, specs
from acmelite.builder import Builder
from acmelite.config import Config, setting
from acmelite.errors import ConfigError
from acmelite.results import statistics
from acmelite.results import video as videos
from acmelite.runner import jax_setup
from acmelite.runner.actors.policy import Acting
from acmelite.runner.evaluation import evaluator, saved_policy

_SILENT_SECONDS = 5.0


@dataclasses.dataclass(frozen=True)
class EvaluationSettings(Config):
    episodes: int = setting(30, "Whole episodes to play.", minimum=1, maximum=1_000_000)
    seed: int = setting(0, "Decides the episodes.", minimum=0, maximum=2**63 - 1)


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """With one episode, there is no standard error and no interval."""

    mean_return: float
    standard_error: float | None
    interval: tuple[float, float] | None  # Of 95%, over episodes. It says nothing of other seeds.
    perfect_share: float | None  # Where the environment has a perfect score.
    returns: list[float]
    lengths: list[int]
    protocol: dict[str, Any]


def player(stored: saved_policy.Stored) -> evaluator.Player:
    builder = stored.builder.for_evaluation()
    compute = saved_policy.local_compute()
    jax_setup.start(compute)  # Like a run's evaluator, so that it plays the same episodes.
    acting = Acting(builder, stored.spec, compute, evaluator.AT_ONCE)
    count = builder.make_rollout().num_environments
    return evaluator.Player(acting, stored.params, count, stored.actor_steps)


def check_fit(stored: saved_policy.Stored, environment: environments.EnvironmentFactory) -> None:
    then, now = (specs.describe(spec[:2]) for spec in (stored.spec, environment.read_spec()))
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
    waiting = {"desc": "Playing", "unit": "episode", "delay": _SILENT_SECONDS, "leave": False}
    played = list(tqdm.tqdm(episodes, total=settings.episodes, disable=None, **waiting))
    returns, perfect = [episode.score for episode in played], environment.perfect_score
    described = environment.describe()
    protocol = {
        "agent": stored.config["agent"],
        "actor_steps": stored.actor_steps,
        "environment": described["name"],
        "actions": stored.builder.describe_evaluation(),
        "rewards": "unclipped and undiscounted, over whole episodes",
        **dataclasses.asdict(settings),
        **described.get("atari", {}),
    }
    if cut := sum(episode.cut for episode in played):
        protocol[f"episodes_cut_at_{evaluator.LONGEST_EPISODE}_steps"] = cut
    return Evaluation(
        float(np.mean(returns)),
        statistics.standard_error(returns),
        statistics.mean_interval(returns),
        None if perfect is None else float(np.mean(np.array(returns) >= perfect)),
        returns,
        [episode.length for episode in played],
        protocol,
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
        again = videos.write(
            path, environment, evaluator.first_episode_seed(settings.seed), recording.actions
        )
        if not math.isclose(again, recording.reward, rel_tol=1e-6, abs_tol=1e-6):
            warnings.warn(
                f"The video's episode earned {again:g}, and the one that it repeats "
                f"{recording.reward:g}: {environment.name} does not follow from its seed.",
                stacklevel=3,
            )
    return evaluation


def evaluate(
    run_dir: str | os.PathLike[str],
    builder: Builder | None = None,
    environment: environments.EnvironmentFactory | str | None = None,
    *,
    episodes: int = 30,
    seed: int = 0,
    video: str | os.PathLike[str] | None = None,
) -> Evaluation:
    """Plays whole episodes with the evaluation policy of the run's latest checkpoint.

    Args:
      run_dir: the run. It may still be going.
      builder: the run's builder, if it has code of your own.
      environment: the run's environment, if it was not given by name, or another that fits.
      episodes: how many. Episode i is the same whatever their number.
      seed: decides the episodes.
      video: an MP4 file for the first episode.
    """
    settings, stored = EvaluationSettings(episodes, seed), saved_policy.load(run_dir, builder)
    if isinstance(environment, str):
        environment = environments.make(environment)
    return of_stored(stored, environment or named_environment(stored), settings, video)


def named_environment(
    stored: saved_policy.Stored, **changes: Any
) -> environments.EnvironmentFactory:
    try:
        return saved_policy.environment_of(stored.config, **changes)
    except ConfigError as error:
        if changes:
            raise
        raise ConfigError(
            f"{error} If the run had an environment of your own, pass it in Python: "
            "acmelite.evaluate(run_dir, environment=...)."
        ) from None
