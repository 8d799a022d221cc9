import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import acmelite
from acmelite import adders, environments
from acmelite.agents.impala import IMPALABuilder, IMPALAConfig
from acmelite.errors import ConfigError, SpecError
from acmelite.runner.actors.group import Group
from acmelite.runner.actors.journal import Bookmark
from benchmarks.tasks import Recall
from tests import toys
from tests.probes import PARAMS, Probe, actor_for, items

QUICK = IMPALABuilder(IMPALAConfig(unroll_length=6, learning_rate=5e-3))


@pytest.mark.parametrize("mode", list(AutoresetMode))
@pytest.mark.parametrize("cut", [False, True])
def test_no_transition_of_a_vector_environment_joins_two_episodes(mode, cut):
    def one():  # Gymnasium itself loses a last observation whose buffer is reused.
        return gymnasium.wrappers.TransformObservation(toys.Counting(2, cut), np.copy, None)

    def make(size):
        return SyncVectorEnv([one] * size, autoreset_mode=mode)

    batch = items(environments.from_gymnasium_vector(make), adders.Transitions(1, 1.0), 4)
    assert batch.observation.tolist() == [[1, 0], [1, 1], [2, 0], [2, 1]]
    assert batch.next_observation.tolist() == [[1, 1], [1, 2], [2, 1], [2, 2]]
    assert batch.reward.tolist() == [1, 1, 1, 1]
    assert batch.discount.tolist() == [1, cut, 1, cut]


@pytest.mark.parametrize("mode", ["vector_entry_point", "sync"])
def test_gymnasiums_own_vectors_are_seeded_whether_or_not_they_take_a_list(mode):
    factory = environments.from_gymnasium_vector(
        lambda size: gymnasium.make_vec("CartPole-v1", size, mode)
    )

    def starts(seed):
        group = Group(factory, range(3), seed, threads=1)
        group.begin(0)
        return group.observations[-1]

    assert (starts(0) == starts(0)).all()
    assert len(np.unique(np.concatenate([starts(0), starts(1)]), axis=0)) == 6


@pytest.mark.slow
def test_nested_discrete_and_float64_spaces_train_with_the_default_network(run_dir):
    environment = environments.from_gymnasium(toys.Awkward)
    assert acmelite.run(QUICK, environment, num_steps=3000, run_dir=run_dir).mean_return > 0.9


@pytest.mark.slow
def test_a_dm_env_environment_trains(run_dir):
    environment = environments.from_dm_env(toys.Guess)
    assert acmelite.run(QUICK, environment, num_steps=5000, run_dir=run_dir).mean_return > 2.8


@pytest.mark.parametrize(
    ("observation", "message"),
    [
        ({"a": np.zeros(3)}, r"observation\['a'\] .* expected float32\[2\], got float64\[3\]"),
        ({"b": np.zeros(2)}, r"expected a dict with keys \['a'\], got keys \['b'\]"),
        ({"a": None}, r"observation\['a'\] .* got a NoneType"),
    ],
)
def test_an_observation_that_breaks_its_spec_is_named(observation, message):
    class Liar(gymnasium.Env):
        observation_space = spaces.Dict(a=spaces.Box(0, 1, (2,)))
        action_space = spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            return observation, {}

    with pytest.raises(SpecError, match=message):
        items(Liar, adders.Unrolls(2), 1)


def test_a_space_without_arrays_is_named():
    class Talker(gymnasium.Env):
        observation_space = spaces.Dict(mission=spaces.Text(9))
        action_space = spaces.Discrete(2)

    with pytest.raises(SpecError, match=r"observation\['mission'\]"):
        environments.from_gymnasium(Talker).read_spec()


def test_an_instance_in_place_of_a_function_is_explained():
    with pytest.raises(ConfigError, match="needs a function"):
        environments.from_gymnasium(Recall())


def test_actors_that_share_a_seed_differ_in_environments_and_actions():
    def unroll(factory, group):
        actor, _ = actor_for(factory, Probe())
        actor.open(group, Bookmark())
        return actor.unroll(group, 0, PARAMS).records

    starts = np.concatenate([unroll(toys.Moody, group).observation[:, 0] for group in (0, 1)])
    actions = np.concatenate([unroll(lambda: toys.Counting(9), group).action for group in (0, 1)])
    assert len(np.unique(starts, axis=0)) == len(np.unique(actions, axis=0)) == 4
