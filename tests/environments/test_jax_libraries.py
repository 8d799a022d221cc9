"""gymnax imports Flax, so these run with the tests that have it installed."""

import pytest

import acmelite
from acmelite import environments
from acmelite.errors import ConfigError
from tests.jax_toys import Checksums

pytestmark = pytest.mark.flax


def last_step(single, action):
    timestep = single.reset()
    while not timestep.last():
        timestep = single.step(action)
    return timestep


def test_gymnax_keeps_the_last_observation_and_tells_a_limit_from_a_failure():
    fallen = last_step(environments.make("gymnax:CartPole-v1").single(), action=1)
    assert fallen.discount == 0 and abs(fallen.observation[2]) > 0.2
    short = environments.make("gymnax:CartPole-v1", env_kwargs={"max_steps_in_episode": 3})
    assert last_step(short.single(), action=1).discount == 1


def test_a_run_on_pgx_is_evaluated_with_the_arguments_that_it_recorded(run_dir):
    arguments = {"use_minimal_action_set": False}
    settings = {"env_kwargs": arguments, "num_steps": 400, "run_dir": run_dir}
    assert acmelite.run(Checksums(), "pgx:minatar-breakout", **settings).episodes > 10
    # With the minimal set, the actions would not be those of the policy, and it would be refused.
    assert len(acmelite.evaluate(run_dir, Checksums(), episodes=2).returns) == 2


def test_pgx_gives_the_legal_actions_of_2048():
    assert environments.make("pgx:2048").read_spec().action_mask.shape == (4,)


@pytest.mark.parametrize(
    ("name", "env_kwargs", "message"),
    [
        ("pgx:tic_tac_toe", {}, "a game of 2 players"),
        ("pgx:minatar-brakeout", {}, "Did you mean minatar-breakout"),
        ("pgx:minatar-breakout", {"sticky": 0}, "It takes: .*sticky_action_prob"),
        ("gymnax:Cartpole", {}, "Did you mean CartPole-v1"),
        ("gymnax:CartPole-v1", {"gravty": 3}, "Did you mean gravity"),
    ],
)
def test_what_a_library_lacks_is_refused(name, env_kwargs, message):
    with pytest.raises(ConfigError, match=message):
        environments.make(name, env_kwargs=env_kwargs)
