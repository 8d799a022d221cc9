"""Masks through whole runs. On `Doors`, an illegal action raises, and so fails the test."""

import dataclasses

import dm_env
import gymnasium
import haiku as hk
import jax.numpy as jnp
import numpy as np
import pytest
from dm_env import specs as dm_specs

import acmelite
from acmelite import agents, environments, specs
from acmelite.agents import dqn, ppo, wrappers
from acmelite.environments import base
from acmelite.errors import ConfigError, SpecError
from acmelite.experience import MaskedObservation
from tests import exhaustive
from tests.commands import read_json
from tests.doors import DOORS, Doors, DoorsWithMethod

TAXI = "Taxi"
SMALL = {"num_groups": 1, "group_size": 8, "hidden_size": 32}
QUICK = {
    "impala": {"learning_rate": 0.01, "batch_size": 8},
    "ppo": {"learning_rate": 0.01, "batch_size": 8},
    "dqn": {"learning_rate": 0.003, "min_replay_size": 200, "discount": 0.5},
    "pqn": {"learning_rate": 0.01, "unroll_length": 4, "discount": 0.5},
    "r2d2": {"learning_rate": 0.003, "lstm_size": 16, "discount": 0.5, "burn_in": 0}
    | {"sequence_length": 4, "sequence_period": 4, "samples_per_insert": 8},
}


def builder_of(name, **arguments):
    module = agents.named(name)
    return module.BUILDER(module.CONFIG(**SMALL, **QUICK[name]), **arguments)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "make"),
    [
        exhaustive.case(
            "impala", lambda: gymnasium.wrappers.FrameStackObservation(Doors("observation"), 2)
        ),
        ("ppo", lambda: gymnasium.wrappers.TimeLimit(DoorsWithMethod(), 9)),
        ("dqn", lambda: Doors("observation")),
        exhaustive.case("r2d2", Doors),
        exhaustive.case("pqn", Doors),
    ],
)
def test_an_agent_learns_and_never_takes_an_illegal_action(name, make, run_dir):
    builder, factory = builder_of(name), environments.from_gymnasium(make)
    if name == "dqn":  # It would scale the mask, which this observation has as real numbers.
        builder = wrappers.NormalizeObservations(builder)
    acmelite.run(builder, factory, num_steps=8000, run_dir=run_dir)
    # A legal action at random earns 1.55, and the best 4.
    assert acmelite.evaluate(run_dir, builder, factory, episodes=30).mean_return > 3

    policy, environment = acmelite.load_policy(run_dir, builder), make()
    observation, _ = environment.reset(seed=0)
    for door in range(DOORS):
        only = np.arange(DOORS) == door
        assert policy.act(observation, action_mask=only, greedy=door % 2 == 0) == door
    with pytest.raises(SpecError, match="allows no action"):
        policy.act(observation, action_mask=[0] * DOORS)
    if isinstance(observation, dict):
        assert all(environment.unwrapped.unlocked[policy.act(observation)] for _ in range(20))
    else:
        with pytest.raises(SpecError, match="Pass action_mask="):
            policy.act(observation)


class StrictTaxi(gymnasium.Wrapper):
    def step(self, action):
        taxi = self.unwrapped
        assert taxi.action_mask(taxi.s)[action]
        return super().step(action)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_ppo_learns_taxi_with_the_mask_from_its_info(run_dir):
    name = environments.make(TAXI).name
    factory = environments.from_gymnasium(lambda: StrictTaxi(gymnasium.make(name)))
    summary = acmelite.run(ppo.PPOBuilder(), factory, num_steps=50_000, run_dir=run_dir)
    assert summary.mean_return > 0  # Legal actions at random earn about -187, and the best 8.


@pytest.mark.slow
def test_a_masked_run_has_the_same_bits_through_a_resume_and_in_many_processes(tmp_path):
    def network(spec):
        def forward(observation, *, last_action):
            features = jnp.concatenate([observation, last_action[:, None]], axis=1)
            return hk.Linear(spec.action.num_values)(features)

        return forward

    def train(folder, steps, **settings):
        builder = dqn.DQNBuilder(dqn.DQNConfig(num_groups=2, min_replay_size=100), network=network)
        builder = wrappers.RandomNetworkDistillation(builder)
        return acmelite.run(
            builder, "tests.doors:Doors-v0", num_steps=steps, run_dir=tmp_path / folder, **settings
        )

    whole = train("whole", 800)
    train("halves", 400)
    resumed = train("halves", 800, run_distributed=True, num_actors=1)
    assert resumed.params_sha256 == whole.params_sha256
    assert resumed.reproducible and whole.learner_steps


@pytest.mark.slow
def test_a_run_without_masks_resumes_and_loads_as_it_was_trained(tmp_path, capsys):
    def train(folder, steps, **settings):
        run_dir = tmp_path / folder
        return acmelite.run(builder_of("ppo"), TAXI, num_steps=steps, run_dir=run_dir, **settings)

    whole = train("whole", 1000, action_masks=False)
    train("old", 500, action_masks=False)
    assert "action masks" not in "".join(capsys.readouterr())
    assert "action_mask" not in read_json(tmp_path / "old", "config")["environment"]
    assert train("old", 1000).params_sha256 == whole.params_sha256
    assert "this run ignores them" in "".join(capsys.readouterr())
    # Only an illegal action costs 10.
    assert acmelite.evaluate(tmp_path / "old", episodes=2).mean_return < -200
    policy = acmelite.load_policy(tmp_path / "old")
    assert policy.act(0) in range(6)
    with pytest.raises(ConfigError, match="trained without action masks"):
        policy.act(0, action_mask=[1] * 6)

    train("new", 100)
    with pytest.raises(ConfigError, match=r"action_mask: was 'bool\[6\]', now 'absent'"):
        train("new", 200, action_masks=False)
    unmasked = environments.make(TAXI).without_action_masks()
    with pytest.raises(ConfigError, match="trained with action masks, and this Taxi"):
        acmelite.evaluate(tmp_path / "new", environment=unmasked)


@dataclasses.dataclass(frozen=True)
class OwnPolicy(ppo.PPOBuilder):
    def make_policy(self, spec):
        assert self.obeys_action_masks == (spec.action_mask is not None)
        return super().make_policy(spec)


class Vouching(OwnPolicy):
    obeys_action_masks = True


def test_a_builder_obeys_masks_only_if_its_own_code_says_so():
    assert not OwnPolicy().obeys_action_masks
    assert not wrappers.NormalizeObservations(OwnPolicy()).obeys_action_masks
    assert wrappers.NormalizeObservations(Vouching()).obeys_action_masks


@pytest.mark.slow
def test_an_agent_that_cannot_obey_masks_says_so_and_trains_without(run_dir, capsys):
    acmelite.run(OwnPolicy(builder_of("ppo").config), TAXI, num_steps=100, run_dir=run_dir)
    assert "ppo cannot obey the environment's action masks" in "".join(capsys.readouterr())


class DmDoors(dm_env.Environment):
    def __init__(self):
        self.doors = Doors("observation")
        self.doors.reset(seed=0)

    def observation_spec(self):
        return dict.fromkeys(("sign", "action_mask"), dm_specs.Array((DOORS,), np.float32))

    def action_spec(self):
        return dm_specs.DiscreteArray(DOORS)

    def reset(self):
        return dm_env.restart(self.doors.reset()[0])

    def step(self, action):
        observation, reward, is_over, *_ = self.doors.step(action)
        return (dm_env.termination if is_over else dm_env.transition)(reward, observation)


@pytest.mark.slow
@pytest.mark.parametrize("make", [DmDoors, environments.from_gymnasium(Doors).single])
def test_an_agent_in_a_loop_of_your_own_obeys_masks(make, tmp_path):
    environment = make()
    spec = specs.make_environment_spec(environment)
    agent = acmelite.Agent(builder_of("dqn"), spec)
    acmelite.EnvironmentLoop(environment, agent).run(num_episodes=100)
    acmelite.EnvironmentLoop(environment, agent.greedy_actor()).run(num_episodes=10)
    assert agent.learner_steps and np.isfinite(agent.metrics["loss"])

    acmelite.Agent(builder_of("dqn"), spec.without_action_mask()).save(tmp_path)
    with pytest.warns(UserWarning, match="had no action masks"):
        agent.restore(tmp_path)
    with pytest.raises(ValueError, match="is locked"):
        acmelite.EnvironmentLoop(environment, agent).run(num_episodes=100)


def test_demonstrations_need_their_masks():
    spec = environments.from_gymnasium(Doors).read_spec()
    sign, mask = np.zeros(DOORS, np.float32), [1, 0, 0, 1, 0]

    def shown(first):
        episode = wrappers.Episode([first, sign], [0], [1.0])
        builder = wrappers.Demonstrations(dqn.DQNBuilder(), [episode]).configure(spec)
        return builder.make_feeds(spec)[-1].episodes[0].observations

    assert [x.action_mask.tolist() for x in shown(MaskedObservation(sign, mask))] == [mask, [1] * 5]
    with pytest.raises(SpecError, match=r"episodes\[0\].observations\[0\].*MaskedObservation"):
        shown(sign)


class Pictures(base.VectorEnvironment):
    """Doors as single frames, which the runner stacks."""

    def __init__(self, indices):
        self.doors = environments.from_gymnasium(Doors).create(indices)
        frame = dm_specs.Array((1, DOORS), np.uint8)
        self.spec = specs.EnvironmentSpec(frame, self.doors.spec.action, 2).with_action_mask()

    def advance(self, *arguments):
        step = self.doors.advance(*arguments)
        sign, mask = step.observation
        return step._replace(observation=MaskedObservation(sign[:, None].astype(np.uint8), mask))

    def close(self):
        self.doors.close()


class PictureFactory(environments.EnvironmentFactory):
    name = "pictures"

    def create(self, indices, threads=1):
        return Pictures(indices)


@pytest.mark.slow
def test_masks_hold_where_the_runner_stacks_the_frames(run_dir):
    summary = acmelite.run(builder_of("dqn"), PictureFactory(), num_steps=500, run_dir=run_dir)
    assert summary.learner_steps
