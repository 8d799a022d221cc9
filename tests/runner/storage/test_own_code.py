"""A run knows the code of the user's own that it ran, and what that code had captured."""

import argparse
import dataclasses
import functools
import subprocess
import sys
import threading
from collections.abc import Callable

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import acmelite
from acmelite import agents, environments
from acmelite.agents import dqn, impala, wrappers
from acmelite.builder import Learner, Policy
from acmelite.errors import ConfigError, RunError
from acmelite.results import arms, runs
from acmelite.runner.storage import checkpoints, own_code, versions
from tests import toys
from tests.commands import contents, read_csv, read_json, result
from tests.probes import Probe, ratio_table
from tests.releases import cases

slow = pytest.mark.slow


def go(run_dir, builder, steps, environment="CartPole-v1", **settings):
    return acmelite.run(builder, environment, num_steps=steps, run_dir=run_dir, **settings)


def capturing(length):
    return environments.from_gymnasium(lambda: gymnasium.make("CartPole-v1", length))


def reading(settings):
    return environments.from_gymnasium(lambda: toys.Counting(settings.length))


@dataclasses.dataclass(slots=True)
class Slotted:
    length: int
    steps: int = 0


def with_keywords(**keywords):
    return environments.from_gymnasium(functools.partial(gymnasium.make, "Pendulum-v1", **keywords))


def scaling(factor):
    return dqn.DQNBuilder(encoder=lambda spec: lambda x: x * factor)


def registered(length):
    spec = gymnasium.envs.registration.EnvSpec(
        "Counted-v0", toys.Counting, kwargs={"length": length}
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(gymnasium.registry, spec.id, spec)
        return environments.make(spec.id)


@pytest.mark.parametrize(
    ("make", "one", "other"),
    [
        (capturing, 3, 4),
        (registered, 3, 4),
        (lambda g: with_keywords(g=g), 9.0, 5.0),
        (lambda keywords: with_keywords(**keywords), {}, {"g": 5.0}),
        (lambda length: reading(argparse.Namespace(length=length)), 3, 4),
        (lambda length: reading(Slotted(length)), 3, 4),
        (lambda goal: with_keywords(goal=goal), [1, 2], [1, 3]),
        (scaling, {(0, 0): 1, (1, 1): 2}, {(0, 0): 3, (1, 1): 2}),
        (scaling, tuple(range(99)), (*range(98), 0)),
        (scaling, 1.0, 2.0),
        (scaling, np.ones(99), np.arange(99)),
        (scaling, {"by": (1, 2)}, {"by": (1, 3)}),
        (scaling, jax.nn.relu, jax.nn.elu),
        (lambda factor: wrappers.NormalizeObservations(scaling(factor)), 1.0, 2.0),
    ],
)
def test_a_captured_value_is_recorded(make, one, other):
    first, again, changed = (own_code.survey(make(x), "it").values for x in (one, one, other))
    assert first == again != changed


@pytest.mark.parametrize("name", ["CartPole-v1", "Pong", "tiny_hanabi"])
def test_built_in_code_needs_no_record(name):
    builders = [wrappers.NormalizeObservations(agents.named(n).BUILDER()) for n in agents.NAMES]
    for value in (environments.make(name), *builders):
        found = own_code.survey(value, "it")
        assert not (found.sources or found.has_own_code)
        assert all(key.startswith(own_code.REGISTRATION) for key in found.values)


def test_what_does_not_decide_the_environment_is_no_reason_to_refuse():
    def passing_on(settings):
        return environments.from_gymnasium(lambda: reading(settings))

    def counting(counts):
        def make():
            counts["made"] += 1

        return environments.from_gymnasium(make)

    def values(make, *arguments):
        return [own_code.survey(make(argument), "it").values for argument in arguments]

    for make in (reading, passing_on):
        short, extended, other = values(make, Slotted(3, 100), Slotted(3, 200), Slotted(4, 100))
        assert short == extended != other
    assert values(counting, {"made": 1}, {"made": 2}) == [{}, {}]


def test_awkward_objects_neither_stop_nor_stall_the_record_and_secrets_stay_out():
    class Attributes(dict):
        __getattr__ = dict.__getitem__

    nodes = [argparse.Namespace() for _ in range(30)]
    for node in nodes:
        node.neighbours = [other for other in nodes if other is not node]
    found = own_code.survey(with_keywords(a=Attributes(b=1), graph=nodes, token="hunter2"), "it")
    assert found.values["it.make.a['b']"] == 1 and "hunter2" not in repr(found.values)


def test_a_changed_argument_of_the_environment_is_refused(run_dir):
    go(run_dir, Probe(), 30, capturing(3))
    before = contents(run_dir)
    with pytest.raises(ConfigError, match=r"environment\.make\.length: was 3, now 4"):
        go(run_dir, Probe(), 60, capturing(4))
    assert contents(run_dir) == before
    assert go(run_dir, Probe(), 60, capturing(3)).reproducible


@dataclasses.dataclass(frozen=True)
class Unnamed(Probe):
    """What these decide is in none of its hyperparameters."""

    scale: float = 1.0
    shown: tuple = ()

    def make_feeds(self, spec):
        (feed,) = super().make_feeds(spec)
        table = ratio_table(1, 1, 10**9)
        return [feed, feed._replace(table=table, episodes=self.shown)] if self.shown else [feed]

    def make_learner(self, spec):
        inner = super().make_learner(spec)

        def step(state, batch):
            return inner.step(state | {"sum": state["sum"] * self.scale}, batch)

        return inner._replace(step=step)


def test_a_step_that_computes_something_else_is_refused(run_dir):
    go(run_dir, Unnamed(), 30)
    before = contents(run_dir)
    with pytest.raises(ConfigError, match="step computes something else"):
        go(run_dir, Unnamed(scale=2.0), 60)
    assert contents(run_dir) == before
    assert not go(run_dir, Unnamed(scale=2.0), 60, allow_changes=True).reproducible


@slow
def test_other_demonstrations_are_refused(run_dir):
    def showing(action):
        return Unnamed(shown=(wrappers.Episode(np.zeros((9, 4)), [action] * 8, [1] * 8),))

    go(run_dir, showing(0), 1)
    with pytest.raises(ConfigError, match=r"feeds\[1\]\.episodes: was"):
        go(run_dir, showing(1), 60)


SOURCE = """
from tests import toys

class Mine(toys.Moody):
    def close(self):  # {comment}
        return {value}
"""


@slow
@pytest.mark.parametrize(
    ("edit", "is_suspected"), [({"value": 2}, True), ({"comment": "b"}, False)]
)
def test_edited_source_goes_on_and_says_so(edit, is_suspected, run_dir):
    def environment(**changes):
        names = {"__name__": "notebook"}
        exec(SOURCE.format(**{"comment": "a", "value": 1} | changes), names)
        return environments.from_gymnasium(names["Mine"])

    go(run_dir, Probe(), 30, environment())
    causes = go(run_dir, Probe(), 60, environment(**edit)).not_reproducible_because
    assert ["was edited: Mine.close" in cause for cause in causes] == [True] * is_suspected


@dataclasses.dataclass(frozen=True)
class WideConfig(impala.IMPALAConfig):
    widths: tuple[int, ...] = (4, 4)
    activation: Callable[[float], float] = jax.nn.relu


@dataclasses.dataclass(frozen=True)
class Tempered(impala.IMPALABuilder):
    temperature: float = 1.0


@slow
def test_the_fields_of_a_subclass_are_recorded_by_their_values(tmp_path):
    def train(name, steps, **fields):
        return go(tmp_path / name, Tempered(WideConfig(hidden_size=4), **fields), steps)

    train("warm", 200)
    recorded = read_json(tmp_path / "warm", "config")["hyperparameters"]
    assert [recorded[name] for name in ("temperature", "widths", "activation")] == [
        1,
        [4, 4],
        "relu",
    ]
    with pytest.raises(ConfigError, match=r"temperature: was 1\.0, now 2\.0"):
        train("warm", 400, temperature=2.0)
    assert train("warm", 400).reproducible
    train("hot", 200, temperature=2.0)
    assert len(arms.sort(runs.find([tmp_path], []), [])) == 2


def test_a_field_that_format_1_knew_only_by_its_type_is_no_change():
    then = {"format_version": 1, "hyperparameters": {"temperature": "float", "torso": "mlp"}}
    now = {"hyperparameters": {"temperature": 2.0, "torso": "nature"}}
    assert versions.comparable(then, now)["hyperparameters"] == {"temperature": 2, "torso": "mlp"}


@slow
def test_a_namesake_is_never_evaluated_in_place_of_the_users_code(run_dir):
    class CartPole(toys.Moody):
        pass

    class Subclass(impala.IMPALABuilder):
        pass

    builder = Subclass(impala.IMPALAConfig(hidden_size=4))
    for name, folder in [(None, run_dir / "fuzzy"), ("CartPole-v1", run_dir / "exact")]:
        mine = environments.from_gymnasium(CartPole, name)
        go(folder, builder, 1, mine)
        with pytest.raises(ConfigError, match="Pass the same builder"):
            acmelite.evaluate(folder, environment=mine)
        with pytest.raises(ConfigError, match=r"code of your own.*environment=\.\.\."):
            acmelite.evaluate(folder, builder)
    assert acmelite.evaluate(folder, builder, mine, episodes=1).lengths
    with pytest.warns(UserWarning, match="not the one that .* was trained with"):
        acmelite.load_policy(folder, impala.IMPALABuilder(builder.config))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Boxed:
    content: object
    label: str = dataclasses.field(default="static", metadata={"static": True})


class Boxing(Probe):
    """The probe, with its state, its parameters and its carry in a class that JAX knows."""

    def make_policy(self, spec):
        inner = super().make_policy(spec)

        def act(params, carry, inputs, keys):
            action, extras, new = inner.act(params.content, carry.content, inputs, keys)
            return action, extras, Boxed(new)

        return Policy(act, lambda size: Boxed(inner.initial_carry(size)))

    def make_learner(self, spec):
        inner = super().make_learner(spec)

        def step(state, batch):
            data = batch.data._replace(carry=batch.data.carry.content)
            new, *outcome = inner.step(state.content, batch._replace(data=data))
            return Boxed(new), *outcome

        return Learner(lambda key: Boxed(inner.init(key)), step, lambda state: state)


@slow
def test_registered_trees_work_in_many_processes_and_through_a_resume(tmp_path):
    go(tmp_path / "plain", Probe(), 90)
    go(tmp_path / "boxed", Boxing(), 40, run_distributed=True, num_actors=1)
    go(tmp_path / "boxed", Boxing(), 90)
    assert result(tmp_path / "boxed") == result(tmp_path / "plain")
    assert acmelite.load_policy(tmp_path / "boxed", Boxing())(np.zeros(4)) in (0, 1)


@dataclasses.dataclass(frozen=True)
class Diagnosing(Probe):
    spoils_params: bool = False

    def make_learner(self, spec):
        inner = super().make_learner(spec)

        def step(state, batch):
            state, _, _ = inner.step(state, batch)
            state = state | {"sum": jnp.float32(jnp.nan)} if self.spoils_params else state
            return state, None, {"loss": 1.0, "explained_variance": jnp.nan}

        return inner._replace(step=step)


def test_a_diagnostic_that_is_nan_is_logged_with_one_warning(run_dir, capsys):
    assert go(run_dir, Diagnosing(), 60).learner_steps > 3
    assert capsys.readouterr().out.count("explained_variance is nan") == 1
    assert "explained_variance=nan" in read_csv(run_dir, "progress")[-1]["metrics"]


@slow
def test_a_diagnostic_that_is_nan_with_the_parameters_ends_the_run(run_dir):
    with pytest.raises(RunError, match=r"explained_variance became NaN .* at learner step 1 "):
        go(run_dir, Diagnosing(spoils_params=True), 60)


@slow
def test_a_decay_can_be_turned_on_and_off_at_a_resume(run_dir):
    def hash_after(steps, **config):
        builder = cases.small("impala", **config)
        return go(run_dir, builder, steps, allow_changes=True).params_sha256

    before = hash_after(200)
    assert hash_after(400, decay_steps=2) == before  # By then, the rate has fallen to zero.
    assert hash_after(600) != before


LOADING = """
import os, sys, warnings, acmelite, jax, numpy
from acmelite.agents import impala
from acmelite.runner.evaluation import trained_policy
from acmelite.system import host

def settings():
    return dict(os.environ), dict(jax.config.values), list(warnings.filters)

host.keep_freed_memory = None
jax.devices()
before = settings()
print(acmelite.load_policy(sys.argv[1])(numpy.zeros(4)))
assert settings() == before
"""


@slow
def test_loading_a_policy_reads_it_alone_and_changes_no_setting(run_dir, command):
    go(run_dir, cases.small("impala"), 100)
    for path in checkpoints.stored(run_dir):
        for part in set(path.glob("*.safetensors")) - {path / "policy.safetensors"}:
            part.unlink()
    assert command("-c", LOADING, run_dir).finish().strip() in ("0", "1")


def test_a_second_run_on_another_thread_is_refused(tmp_path):
    refusals = []

    def second():
        with pytest.raises(ConfigError, match="a process of its own") as refusal:
            go(tmp_path / "second", Probe(), 9)
        refusals.append(refusal)

    def make():
        thread = threading.Thread(target=second)
        thread.start()
        thread.join()
        raise ConfigError("The first run has come far enough.")

    with pytest.raises(ConfigError, match="far enough"):
        go(tmp_path / "first", Probe(), 9, environments.from_gymnasium(make))
    assert refusals and not (tmp_path / "second").exists()


def test_public_modules_are_attributes_of_the_package():
    script = "import acmelite; acmelite.environments.make, acmelite.replay.Table"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
