import copy
import dataclasses
import functools
import signal

import dm_env
import haiku as hk
import jax.numpy as jnp
import numpy as np
import pytest
from dm_env import specs as dm_specs

import acmelite
from acmelite import adders, environments, replay, specs, trees
from acmelite.agents.dqn import DQNBuilder, DQNConfig
from acmelite.agents.ppo import PPOBuilder
from acmelite.agents.r2d2 import R2D2Builder, R2D2Config
from acmelite.agents.sac import SACBuilder, SACConfig
from acmelite.agents.wrappers import NormalizeObservations
from acmelite.builder import Learner, Policy, Rollout
from acmelite.errors import ConfigError, SpecError
from acmelite.runner.own_loop import conversions
from acmelite.runner.storage.tensors import params_sha256
from acmelite.runner.training.learner import CompiledLearner
from tests import exhaustive
from tests.probes import Probe, ratio_table
from tests.runner.own_loop.tasks import Aim, Corridor, Counter, agent_for, greedy_return, play

SMALL_SAC = SACConfig(
    hidden_size=32,
    min_replay_size=200,
    batch_size=32,
    samples_per_insert=16,
    initial_temperature=0.1,
)


def prioritised(**changes):
    """Its parameters are a checksum of every batch, and its priorities steer later draws."""
    table = functools.partial(ratio_table, 3, 6, 8, size=40)
    return Probe(table, adders.Sequences(3, 2), **changes)


@pytest.fixture
def batches(monkeypatch):
    """The data of each call of the learner."""
    seen = []
    prepare_step = CompiledLearner.prepare_step

    def watched(self, batch, count=1):
        seen.append(trees.map_leaves(np.array, batch.data))
        return prepare_step(self, batch, count)

    monkeypatch.setattr(CompiledLearner, "prepare_step", watched)
    return seen


@pytest.mark.slow
@pytest.mark.parametrize(
    ("builder", "task", "steps", "untrained", "trained"),
    [
        (DQNBuilder(DQNConfig(min_replay_size=200, learning_rate=3e-3)), Corridor, 1800, 0.5, 0.95),
        (PPOBuilder(), Corridor, 1800, 0.5, 0.95),
        exhaustive.case(SACBuilder(SMALL_SAC), Aim, 1200, -0.6, -0.25),
    ],
    ids=["dqn", "ppo", "sac"],
)
def test_it_learns_in_a_hand_written_loop(builder, task, steps, untrained, trained):
    environment = task()
    agent = agent_for(builder, environment)
    assert greedy_return(agent, task(seed=1), episodes=50) < untrained
    play(agent, environment, steps)
    assert greedy_return(agent, task(seed=1), episodes=50) > trained
    assert agent.actor_steps == steps and np.isfinite(agent.metrics["loss"])


@pytest.mark.slow
def test_the_learner_gets_what_it_would_get_in_a_run(batches, run_dir):
    builder = Probe(batch_size=1, rollout=Rollout(1, 1, 4, 0))
    factory = environments.from_dm_env(lambda seed: Counter())
    acmelite.run(builder, factory, num_steps=20, run_dir=run_dir, tensorboard=False)
    in_a_run = list(batches)
    batches.clear()
    play(agent_for(builder, Counter()), Counter(), 30)
    assert len(batches) >= len(in_a_run) >= 5
    for ours, theirs in zip(batches, in_a_run, strict=False):
        # Only a run's parameters trail its learner.
        np.testing.assert_equal(ours.extras["seen"], theirs.extras["seen"])
        np.testing.assert_equal(ours._replace(extras=()), theirs._replace(extras=()))


@pytest.mark.parametrize("abandoned_after", [0, 2, 3, 4])
def test_an_abandoned_episode_is_cut_and_never_joined_to_the_next(abandoned_after, batches):
    environment = Counter(length=6)
    agent = agent_for(Probe(adder=adders.Transitions(1, 0.5), batch_size=1), environment)
    timestep = environment.reset()
    agent.observe_first(timestep)
    timestep = play(agent, environment, abandoned_after, timestep)
    agent.select_action(timestep.observation)
    play(agent, environment, 12)
    steps = [
        (*data.observation[row], *data.next_observation[row], data.discount[row])
        for data in batches
        for row in range(len(data.reward))
        if data.observation[row, 0]  # Further rows of a call are padding.
    ]
    first = [(1, step, 1, step + 1, 0.5) for step in range(abandoned_after)]
    second = [(2, step, 2, step + 1, 0.5 if step < 5 else 0) for step in range(6)]
    assert steps[: abandoned_after + 6] == first + second


def test_the_limiter_sets_the_steps_however_often_update_is_called():
    def learner_steps(updates):
        agent = agent_for(prioritised(), Counter())
        play(agent, Counter(), 60, updates=updates)
        before_last_update = agent.learner_steps
        agent.update()
        return before_last_update, agent.learner_steps

    _, expected = learner_steps(1)
    assert expected > 20
    assert learner_steps(0) == (0, expected) and learner_steps(3) == (expected, expected)


def test_without_updates_the_oldest_experience_is_dropped_and_learning_can_still_begin():
    agent = agent_for(prioritised(), Counter())
    with pytest.warns(UserWarning, match="oldest is dropped") as warned:
        play(agent, Counter(), 200, updates=0)
    agent.update()
    # All 200 steps make 80 items, which would pay for over 110 batches.
    assert len(warned) == 1 and 30 < agent.learner_steps < 70


def test_a_limiter_that_never_stops_the_learner_gives_one_step_per_update():
    def unlimited():
        selectors = replay.selectors
        limiter = replay.rate_limiters.MinSize(2)
        return replay.Table("t", selectors.Uniform(), selectors.Fifo(), 50, limiter)

    agent = agent_for(Probe(unlimited, adders.Transitions(1, 0.9), batch_size=1), Counter())
    play(agent, Counter(), 10, updates=0)
    for _ in range(7):
        agent.update()
    assert agent.learner_steps == 7


@dataclasses.dataclass(frozen=True)
class Telling(Probe):
    """Its action is made of what its policy is told. Its greedy form always takes 999."""

    length: int = 0
    is_greedy: bool = False

    def lasting(self, actor_steps):
        return dataclasses.replace(self, length=actor_steps)

    def for_greedy_actions(self):
        return dataclasses.replace(self, is_greedy=True)

    def make_policy(self, spec):
        def act(params, carry, inputs, keys):
            told = self.length + 10 * inputs.environment_step + inputs.environment_index
            return jnp.where(self.is_greedy, 999, told), (), carry

        return Policy(act)


class Noting(Counter):
    def __init__(self, length):
        super().__init__(length)
        self.actions = []

    def step(self, action):
        self.actions.append(int(action))
        return super().step(action)


def test_episodes_take_turns_at_being_the_configs_environments_and_schedules_get_their_length():
    environment = Noting(length=2)
    play(agent_for(Telling(), environment, num_steps=500), environment, 10)
    assert environment.actions == [500, 500, 501, 501, 512, 512, 513, 513, 520, 520]


@pytest.mark.parametrize(
    "own", [dm_specs.DiscreteArray(3, np.int64), dm_specs.Array((2,), np.float64)], ids=repr
)
def test_an_action_has_the_dtype_that_the_environment_declared(own, monkeypatch):
    environment = Corridor()
    monkeypatch.setattr(environment, "action_spec", lambda: own)
    spec = specs.make_environment_spec(environment)
    own.validate(conversions.action_for_environment(spec, specs.zeros(spec.action, 1)))


@pytest.mark.slow
def test_a_setting_follows_its_schedule():
    environment = Corridor()
    builder = PPOBuilder().with_settings(entropy_cost="linear:1:0", num_groups=1, group_size=1)
    agent = agent_for(builder, environment, num_steps=1000)
    play(agent, environment, 600)
    assert 0.4 <= agent.metrics["entropy_cost"] < 0.55


def test_a_greedy_actor_neither_explores_nor_disturbs_training():
    def trained(interlude):
        environment = Counter()
        agent = agent_for(Telling(), environment)
        timestep = play(agent, environment, 12)
        interlude(agent)
        play(agent, environment, 12, timestep)
        return agent.actor_steps, params_sha256(agent.params)

    other = Noting(length=3)
    assert trained(lambda agent: greedy_return(agent, other, 2)) == trained(lambda agent: None)
    assert other.actions == [999] * 6


def test_frames_are_stacked_within_an_episode():
    class Summing(Probe):
        def make_policy(self, spec):
            def act(params, carry, inputs, keys):
                return inputs.observation[:, 0, 0].astype(int) @ jnp.array([100, 10, 1]), (), carry

            return Policy(act)

    spec = specs.EnvironmentSpec(dm_specs.Array((1, 1), np.uint8), dm_specs.DiscreteArray(999), 3)
    agent = acmelite.Agent(Summing(), spec)
    actions = []
    for _ in range(2):
        agent.observe_first(dm_env.restart([[1]]))
        for frame in (1, 2, 3, 4):
            actions.append(agent.select_action([[frame]]))
            agent.observe(actions[-1], dm_env.transition(0.0, [[frame + 1]]))
    assert actions == [1, 12, 123, 234] * 2


class Overshooting(Probe):
    def make_policy(self, spec):
        return Policy(lambda params, carry, inputs, keys: (jnp.full((1, 1), 9.0), (), carry))


def test_the_environment_gets_a_clipped_action_and_replay_the_policys_or_the_users_own(batches):
    environment = Aim()
    agent = agent_for(Overshooting(adder=adders.Unrolls(2), batch_size=1), environment)
    timestep = environment.reset()
    agent.observe_first(timestep)
    assert agent.select_action(timestep.observation).tolist() == [5]
    timestep = environment.step(np.array([2.0]))
    agent.observe(np.array([2.0]), timestep)
    play(agent, environment, 4, timestep)
    assert batches[0].action[0].tolist() == [[2], [9]]


def test_another_action_is_refused_where_the_loss_reads_what_the_policy_recorded():
    environment = Corridor()
    agent = agent_for(Probe(), environment)
    timestep = environment.reset()
    agent.observe_first(timestep)
    action = agent.select_action(timestep.observation)
    timestep = environment.step(action)
    with pytest.raises(ConfigError, match="Pass the selected one"):
        agent.observe(5 + (action - 4) % 3, timestep)
    with pytest.raises(SpecError, match="does not fit"):
        agent.observe(0, timestep)
    agent.observe(int(action), timestep)
    assert agent.actor_steps == 1


def test_another_action_is_refused_where_the_network_remembers_the_selected_one():
    def network(spec):
        return lambda observation, last_action: hk.Linear(3)(last_action[:, None] * 1.0)

    environment = Corridor()
    agent = agent_for(DQNBuilder(network=network), environment)
    timestep = environment.reset()
    agent.observe_first(timestep)
    other = np.int64(6 if agent.select_action(timestep.observation) == 5 else 5)
    with pytest.raises(ConfigError, match="for its last action"):
        agent.observe(other, environment.step(other))


def test_a_call_out_of_order_says_what_to_call_and_changes_nothing():
    agent = agent_for(Probe(), Counter())
    zeros = np.zeros(2, np.float32)
    first, last = dm_env.restart(zeros), dm_env.termination(1.0, zeros)

    def refused(message, method, *arguments, error=ConfigError):
        with pytest.raises(error, match=message):
            method(*arguments)

    refused("before any episode", agent.select_action, zeros)
    refused("before any episode", agent.observe, 0, last)
    refused(r"environment.reset\(\) returns", agent.observe_first, last)
    refused("not a tuple", agent.observe_first, (zeros, {}))
    refused("breaks its spec", agent.observe_first, dm_env.restart(zeros[:1]), error=SpecError)
    agent.observe_first(first)
    refused("without select_action", agent.observe, 0, last)
    refused("another observation", agent.select_action, zeros + 1)
    action = agent.select_action(zeros)
    refused("called twice", agent.select_action, zeros)
    refused("Pass that to observe_first", agent.observe, action, first)
    for reward in (np.nan, None, np.ones(2)):
        spoilt = last._replace(reward=reward)
        refused("one finite number", agent.observe, action, spoilt, error=SpecError)
    agent.observe(action, last)
    refused("after the episode's last", agent.select_action, zeros)
    assert agent.actor_steps == 1


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((DQNBuilder, specs.make_environment_spec(Counter())), {}, "needs a builder"),
        ((Probe(), Counter()), {}, "make_environment_spec"),
        ((Probe(), specs.make_environment_spec(Counter())), {"seed": -1}, "seed=-1"),
        ((Probe(), specs.make_environment_spec(Counter())), {"num_steps": 0}, "num_steps=0"),
        ((SACBuilder(), specs.make_environment_spec(Counter())), {}, "sac"),
    ],
)
def test_a_wrong_argument_is_explained(arguments, options, message):
    with pytest.raises(acmelite.AcmeliteError, match=message):
        acmelite.Agent(*arguments, **options)


def test_a_diagnostic_that_is_not_finite_is_a_warning():
    class Diverging(Probe):
        def make_learner(self, spec):
            init, _, params = super().make_learner(spec)
            return Learner(init, lambda state, batch: (state, None, {"spread": jnp.nan}), params)

    with pytest.warns(UserWarning, match="the metric spread is nan"):
        play(agent_for(Diverging(), Counter()), Counter(), 20)


RECURRENT = R2D2Config(
    hidden_size=8,
    lstm_size=4,
    batch_size=2,
    min_replay_size=4,
    burn_in=1,
    sequence_length=2,
    sequence_period=1,
    n_step=1,
    unroll_length=5,
)


@pytest.mark.parametrize(
    ("builder", "steps_before"),
    [
        pytest.param(prioritised(), 0, marks=pytest.mark.slow),
        pytest.param(prioritised(), 33, marks=pytest.mark.slow),
        pytest.param(NormalizeObservations(R2D2Builder(RECURRENT)), 33, marks=pytest.mark.slow),
    ],
    ids=["at once", "within an episode", "wrapped and recurrent"],
)
def test_a_restored_agent_goes_on_to_the_same_bits(builder, steps_before, tmp_path):
    environment = Counter()
    agent = agent_for(builder, environment, seed=3)
    timestep = play(agent, environment, steps_before)
    agent.save(tmp_path)
    restored = agent_for(builder, environment, seed=0)
    restored.restore(tmp_path)
    assert restored.metrics == agent.metrics
    play(restored, copy.deepcopy(environment), 40, copy.deepcopy(timestep))
    play(agent, environment, 40, timestep)
    assert restored.learner_steps == agent.learner_steps > 10
    assert params_sha256(restored.params) == params_sha256(agent.params)


@pytest.mark.slow
def test_after_ctrl_c_in_an_update_it_can_be_saved_and_loses_nothing(tmp_path, monkeypatch):
    def after_30_steps():
        agent = agent_for(prioritised(), Counter())
        play(agent, Counter(), 30, updates=0)
        return agent

    undisturbed, agent = after_30_steps(), after_30_steps()
    undisturbed.update()
    prepare_step = CompiledLearner.prepare_step

    def interrupted(*arguments):
        if agent.learner_steps == 3:
            signal.raise_signal(signal.SIGINT)
        return prepare_step(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(CompiledLearner, "prepare_step", interrupted)
        agent.update()
    agent.save(tmp_path)
    agent.restore(tmp_path)
    assert agent.learner_steps == 3
    agent.update()
    assert params_sha256(agent.params) == params_sha256(undisturbed.params)


@pytest.mark.slow
def test_what_was_saved_is_only_restored_by_the_same_agent(tmp_path):
    class Shifted(Counter):
        def action_spec(self):
            return dm_specs.BoundedArray((), np.int32, 1, 1000)

    agent = agent_for(Probe(), Counter())
    with pytest.raises(ConfigError, match="holds no saved agent"):
        agent.restore(tmp_path)
    for _ in range(3):
        play(agent, Counter(), 5)
        agent.save(tmp_path)
    assert len(list((tmp_path / "checkpoints").iterdir())) == 2
    others = {
        "batch_size: was 2, now 1": agent_for(Probe(batch_size=1), Counter()),
        "spec: was": agent_for(Probe(), Shifted()),
    }
    for difference, other in others.items():
        with pytest.raises(ConfigError, match=f"(?s)another agent.*{difference}"):
            other.restore(tmp_path)
        assert other.actor_steps == 0
    with pytest.raises(ConfigError, match="Restore that one, or save to another folder"):
        agent_for(Probe(), Counter()).save(tmp_path)
    np.testing.assert_equal(acmelite.load_policy(tmp_path, Probe()).params, agent.params)


@pytest.mark.slow
def test_a_runs_folder_is_neither_saved_to_nor_restored_from(run_dir):
    acmelite.run(Probe(), "CartPole-v1", num_steps=9, run_dir=run_dir, tensorboard=False)
    agent = agent_for(Probe(), Counter())
    for method in (agent.save, agent.restore):
        with pytest.raises(ConfigError, match="not a saved Agent"):
            method(run_dir)
