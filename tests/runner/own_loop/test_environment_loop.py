import types

import gymnasium
import pytest

import acmelite
from acmelite.errors import ConfigError
from acmelite.loggers import Logger
from tests.probes import Probe
from tests.runner.own_loop.tasks import Counter, agent_for, play


class Scribe:
    """An actor and an observer in one, which notes its calls."""

    def __init__(self):
        self.calls = []

    def observe_first(self, *arguments):
        self.calls.append("first")

    def select_action(self, observation):
        self.calls.append("select")
        return 7

    def observe(self, *arguments, **named):
        self.calls.append("observe")

    def update(self):
        self.calls.append("update")

    def get_metrics(self):
        return {"calls": len(self.calls)}


@pytest.mark.parametrize("should_update", [True, False])
def test_an_episode_calls_the_actor_and_the_observers_in_acmes_order(should_update):
    actor, observer = Scribe(), Scribe()
    loop = acmelite.EnvironmentLoop(
        Counter(2), actor, should_update=should_update, observers=[observer]
    )
    result = loop.run_episode()
    step = ["select", "observe", "update"] if should_update else ["select", "observe"]
    assert actor.calls == ["first", *step, *step]
    assert observer.calls == ["first", "observe", "observe"]
    assert result.pop("steps_per_second") > 0
    assert result == {
        "episode_length": 2,
        "episode_return": 3,
        "episodes": 1,
        "steps": 2,
        "calls": 3,
    }


def test_a_run_plays_whole_episodes_and_its_counts_go_on():
    written = []
    logger = types.SimpleNamespace(write=written.append)
    loop = acmelite.EnvironmentLoop(Counter(5), Scribe(), logger=logger)
    results = loop.run(num_episodes=2) + loop.run(num_steps=6) + loop.run(num_steps=0)
    assert [result["steps"] for result in results] == [5, 10, 15, 20]
    assert written == results


def test_without_a_count_it_goes_on_until_it_is_interrupted():
    def write(result):
        if result["episodes"] == 30:
            raise KeyboardInterrupt

    loop = acmelite.EnvironmentLoop(Counter(1), Scribe(), logger=types.SimpleNamespace(write=write))
    with pytest.raises(KeyboardInterrupt):
        loop.run()


def test_a_logger_gets_an_agents_own_step_and_its_metrics():
    written = {}

    class Keeping(Logger):
        def write(self, actor_steps, values):
            written[actor_steps] = values

    agent = agent_for(Probe(), Counter())
    play(agent, Counter(), 10)
    acmelite.EnvironmentLoop(Counter(), agent, logger=Keeping()).run(2)
    assert list(written) == [15, 20]
    assert written[20]["learner/loss"] == agent.metrics["loss"]
    assert written[20]["learner_steps"] == agent.learner_steps > 0


@pytest.mark.parametrize(
    ("changes", "counts", "message"),
    [
        ({}, {"num_episodes": 1, "num_steps": 1}, "not both"),
        ({}, {"num_steps": -1}, "num_steps=-1"),
        ({}, {"num_episodes": 1.5}, "num_episodes=1.5"),
        ({"environment": gymnasium.Env()}, {}, "Give a dm_env environment"),
        ({"actor": Probe()}, {}, r"acmelite.Agent\(builder, spec\)"),
        ({"logger": print}, {}, "no method write"),
        ({"observers": Scribe()}, {}, "Give a list"),
        ({"observers": [print]}, {}, "get_metrics"),
    ],
)
def test_a_wrong_argument_is_explained(changes, counts, message):
    arguments = {"environment": Counter(), "actor": Scribe()} | changes
    with pytest.raises(ConfigError, match=message):
        acmelite.EnvironmentLoop(**arguments).run(**counts)
