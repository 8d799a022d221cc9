"""What every agent and wrapper must do. Each one's loss is checked in test_losses.py."""

import dataclasses

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import acmelite
from acmelite import agents, environments
from acmelite.agents import wrappers
from acmelite.errors import SpecError
from tests import exhaustive
from tests.commands import result
from tests.conftest import ROOT

SMALL = {"num_groups": 2, "group_size": 2, "unroll_length": 10, "hidden_size": 8, "batch_size": 4}
REPLAY = {"samples_per_insert": 2, "min_replay_size": 8, "replay_size": 60, "target_period": 7}
STEPS = 800


def small(name, **changes):
    module = agents.named(name)
    settings = SMALL | (REPLAY if name not in ("impala", "ppo") else {}) | {"slice_size": 2}
    return module.BUILDER(module.CONFIG.from_mapping(settings | changes))


def recorded(name):
    environment, episodes = environments.make(name).single(), []
    action = environment.action_spec().generate_value()
    for _ in range(3):
        steps = [environment.reset()]
        while not steps[-1].last():
            steps.append(environment.step(action))
        observations, rewards = [s.observation for s in steps], [s.reward for s in steps[1:]]
        ended = steps[-1].discount == 0
        episodes.append(wrappers.Episode(observations, [action] * len(rewards), rewards, ended))
    return episodes


def shown(builder, name):
    return wrappers.Demonstrations(builder, recorded(name))


def normalised(builder):
    return wrappers.NormalizeObservations(builder)


def curious(builder):
    return wrappers.RandomNetworkDistillation(builder)


CARTPOLE, PENDULUM = "CartPole-v1", "Pendulum-v1"
CASES = {
    "impala": (lambda: small("impala"), CARTPOLE, 1),
    "ppo": (lambda: small("ppo"), PENDULUM, 10),
    "dqn": (lambda: small("dqn"), CARTPOLE, 2),
    "quantile dqn": (lambda: small("dqn", distribution="quantile", num_quantiles=5), CARTPOLE, 2),
    "r2d2": (lambda: small("r2d2", lstm_size=8), CARTPOLE, 2),
    "pqn": (lambda: small("pqn", passes=2, schedule_steps=STEPS), CARTPOLE, 2),
    "sac": (lambda: small("sac"), PENDULUM, 2),
    "td3": (lambda: small("td3"), PENDULUM, 2),
    "d4pg": (lambda: small("d4pg", priority_exponent=0.6), PENDULUM, 2),
    "mpo": (lambda: small("mpo", num_samples=4), PENDULUM, 2),
    **{
        name: (lambda name=name: small(name, lstm_size=8), "small_hanabi", 2)
        for name in agents.TEAM_NAMES
    },
    "normalised curious impala": (lambda: normalised(curious(small("impala"))), CARTPOLE, 1),
    "shown normalised curious dqn": (
        lambda: shown(normalised(curious(small("dqn"))), CARTPOLE),
        CARTPOLE,
        2,
    ),
}


def test_the_suite_and_the_examples_cover_every_agent():
    assert set(agents.NAMES) <= set(CASES)
    scripts = {"hanabi" if name in agents.TEAM_NAMES else name for name in agents.NAMES}
    scripts |= set(agents.OFFLINE_NAMES)
    assert all((ROOT / "examples" / f"run_{name}.py").exists() for name in scripts)


@pytest.mark.slow
@pytest.mark.parametrize("case", exhaustive.all_but(["ppo"], CASES))
def test_it_keeps_its_bits_over_a_resume_and_keeps_its_ratio(case, tmp_path):
    """tests/runner/training/test_pipeline.py runs every case with two actors, and kills it."""
    check_resume_and_ratio(case, tmp_path, learner_threads=1, prefetch=2)


def check_resume_and_ratio(case, tmp_path, **first_half):
    """The first half of the resumed run is placed as `first_half` says."""
    make, environment, ratio = CASES[case]
    # A team's item is a whole game. Over few of them, the last round's would skew the ratio.
    steps = 4 * STEPS if case in agents.TEAM_NAMES else STEPS
    parts = tmp_path / "parts"
    whole = acmelite.run(make(), environment, num_steps=steps, run_dir=tmp_path / "whole")
    half = acmelite.run(make(), environment, num_steps=steps // 2, run_dir=parts, **first_half)
    acmelite.run(make(), environment, num_steps=steps, run_dir=parts)
    assert result(parts) == result(tmp_path / "whole")
    assert half.params_sha256 != whole.params_sha256 and whole.reproducible
    assert whole.samples_per_insert == pytest.approx(ratio, rel=0.12)
    policy, game = acmelite.load_policy(whole.run_dir, make()), environments.make(environment)
    action = policy(game.single().reset().observation)
    assert action.shape == game.read_spec().action.shape


@pytest.mark.parametrize("name", agents.NAMES)
def test_its_presets_make_tables_that_can_progress(name):
    module = agents.named(name)
    spec = environments.make(module.ENV_NAME).read_spec()
    assert "paper" in module.PRESETS
    for config in (module.CONFIG(), *module.PRESETS.values()):
        builder = module.BUILDER(config).configure(spec)
        (feed,) = builder.make_feeds(spec)
        feed.table.check_progress(feed.batch_size)
        assert builder.hyperparameters().items() >= dataclasses.asdict(builder.config).items()


@pytest.mark.parametrize(
    ("name", "space", "cure"),
    [
        (
            "impala",
            spaces.Box(-1, 1, (2,)),
            r"is float32\[2\]. These agents .*: ppo, sac, td3, d4pg, mpo\.",
        ),
        (
            "sac",
            spaces.Discrete(2),
            r"one of 2 values. These agents .*: impala, ppo, dqn, r2d2, pqn\.",
        ),
        ("d4pg", spaces.Box(-np.inf, np.inf, (2,)), r"finite bounds.*: ppo\."),
        ("dqn", spaces.MultiDiscrete([2, 3]), r": ppo\."),
        ("r2d2", spaces.Tuple([spaces.Discrete(2)]), r": ppo\."),
        ("ppo", spaces.Box(0, 2**30, (1,), np.int32), "No agent can"),
    ],
)
def test_a_space_that_it_cannot_handle_names_the_agents_that_can(name, space, cure):
    class Other(gymnasium.Env):
        observation_space, action_space = spaces.Discrete(2), space

    with pytest.raises(SpecError, match=cure):
        acmelite.run(agents.named(name).BUILDER(), environments.from_gymnasium(Other))
