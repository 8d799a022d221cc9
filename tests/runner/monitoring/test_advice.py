"""Advice names only flags that the agent has, and following it helps."""

import ast
import dataclasses
import itertools
import math
import re

import pytest

from acmelite import agents, environments
from acmelite.runner.monitoring import bottleneck, levers
from acmelite.runner.planning import agent_flags, limits, placement
from acmelite.runner.settings import RunSettings
from acmelite.runner.training import steps
from acmelite.system import host
from tests.conftest import ROOT
from tests.probes import Probe
from tests.runner.planning.agent_settings import (
    ENVIRONMENTS,
    builder_of,
    flags_in,
    flags_of,
    foreign_flags,
    spec_of,
)

PARTS = ("environment", "policy", "learner", "replay", "checkpoints")
# Those that identify a run's result, or that lose something when it is resumed.
DECISIVE_RUN_FLAGS = {
    "precision",
    "inference",
    "inference_groups",
    "replay",
    "checkpoint_replay",
    "xla_threads",
}


@pytest.fixture(autouse=True)
def large_machine(monkeypatch):
    monkeypatch.setattr(host, "available_memory", lambda: 64 * 2**30)
    monkeypatch.setattr(host, "has_bfloat16", lambda: True)


def every_sentence(builder, spec):
    """Of every bottleneck, in every kind of run."""
    timings = [{"waiting": 5, "lane/0/0": 5}]
    for part, cpu in itertools.product(PARTS, (1, 40)):
        sides = {"waiting": 9, "lane/0/0": 10} if part in PARTS[:2] else {"lane/0/0": 1}
        timings.append({part: 9, "cpu/learner": cpu, "cpu/actors": cpu, **sides})
    choices = itertools.product(
        ({}, {"prefetch": 0}, {"inference": "central"}, {"replay": "reverb"}, {"schedule": "free"}),
        (False, True),
        (False, True),
    )
    sentences = set()
    for given, distributed, on_cpu in choices:
        settings = RunSettings.completed(given | {"run_distributed": distributed})
        found = levers.find(
            builder, spec, settings, frame_storage="compressed", learner_on_cpu=on_cpu
        )
        central = settings.inference == "central"
        for seconds, actors in itertools.product(timings, (2, 4)):
            facts = distributed, settings.schedule, 4, actors, 4, on_cpu, central, found
            diagnosis = bottleneck.diagnose(seconds | {"wall": 10}, bottleneck.Setup(*facts))
            sentences.add(diagnosis.sentence)
    return sentences


@pytest.mark.parametrize("agent", agents.NAMES)
def test_a_bottleneck_names_the_agents_flags_and_says_which_change_the_result(agent):
    spec = spec_of(agents.named(agent).ENV_NAME)
    builder = builder_of(agent).configure(spec)
    decisive, named = agent_flags.of(builder) | DECISIVE_RUN_FLAGS, set()
    for sentence in every_sentence(builder, spec):
        assert not foreign_flags(sentence, agent) and "builder" not in sentence
        harmless, _, rest = sentence.partition("; or else ")
        if rest:
            assert not flags_in(harmless) & decisive and "changes the result" in rest
        else:
            assert ("changes the result" in sentence) == (
                bool(flags_in(sentence) & decisive) or "GPU" in sentence
            )
        named |= flags_in(sentence)
    assert named >= {"policy_lag", "error_buffer", "num_groups", "prefetch", "frame_storage"}


def test_a_builder_of_the_users_own_is_told_only_the_flags_of_the_run():
    named = set().union(*map(flags_in, every_sentence(Probe(), spec_of("CartPole-v1"))))
    assert "num_actors" in named and named <= flags_of(RunSettings)


def strings_of(path):
    nodes = ast.walk(ast.parse(path.read_text()))
    return [n.value for n in nodes if isinstance(n, ast.Constant) and isinstance(n.value, str)]


def test_code_that_all_agents_share_names_only_flags_that_all_have():
    shared = set.intersection(*(flags_of(agents.named(name).CONFIG) for name in agents.NAMES))
    known = shared | flags_of(RunSettings, environments.AtariProtocol) | {"env_name", "preset"}
    # The tests of these two modules follow each message, for the agents that can get it.
    conditional = {
        "memory.py": {"replay_size"},
        "table_checks.py": {"replay_size"},
        # Only an offline agent gets these two's, and only an online one is told of demonstrations.
        "dataset_windows.py": {"replay_size", "samples_per_insert"},
        "offline.py": {"replay_size"},
        "limits.py": {"demonstrations"},
        "imitation.py": {"imitation"},
        # These are the flags of `acmelite population`.
        "member.py": {"objective"},
        "starting.py": {"mutate"},
        "steerable.py": {"mutate"},
    }
    conditional["warm_start.py"] = {"config"}  # Every command that takes --init_from has it.
    conditional["policy_choice.py"] = {"checkpoint"}  # It answers `evaluate` and `export`.
    conditional["q_learning.py"] = {"nonormalize_importance"}  # All its agents have that.
    for folder in ("acmelite/runner", "acmelite/replay", "agents/common", "agents/wrappers"):
        paths = list((ROOT / folder).rglob("*.py"))
        assert paths
        for path in paths:
            for_training = [text.partition("`acmelite evaluate")[0] for text in strings_of(path)]
            named = set().union(*map(flags_in, for_training))
            assert not named - known - conditional.get(path.name, set()), path


@pytest.mark.parametrize("agent", agents.NAMES)
def test_an_agents_own_code_names_only_its_flags(agent):
    assert not foreign_flags(" ".join(strings_of(ROOT / f"agents/{agent}.py")), agent)


@dataclasses.dataclass(frozen=True)
class Model:
    """A distributed run with idle cores, whose time per actor step follows from counts alone.

    The counts come from the agent's real feeds. `slow` names the part whose work is made costly.
    """

    agent: str
    slow: str
    on_cpu: bool = True
    config: dict = dataclasses.field(default_factory=dict)
    settings: dict = dataclasses.field(default_factory=dict)

    def run_settings(self):
        defaults = {"num_actors": 1, "prefetch": 0, "frame_storage": "compressed"}
        return RunSettings(run_distributed=True, **defaults | self.settings)

    def spec(self):
        return spec_of(ENVIRONMENTS[self.agent])

    def builder(self):
        builder = builder_of(self.agent, **self.config)
        return limits.check_run(builder, self.spec(), self.run_settings())

    def work(self):
        """Seconds of each part, per actor step."""
        builder, settings = self.builder(), self.run_settings()
        rollout, (feed,) = builder.make_rollout(), builder.make_feeds(self.spec())
        unrolls = 1 / (rollout.group_size * rollout.unroll_length)
        samples = feed.table.rate_limiter.samples_per_insert / feed.adder.steps_per_item
        batches = samples / feed.batch_size
        calls = batches / steps.most_per_call(rollout, feed, feed.table.uses_priorities, 1)
        updates = batches / rollout.priority_period if feed.table.uses_priorities else 0
        assembly = samples * (0.05 if settings.frame_storage == "compressed" else 0.01)
        if placement.prefetch_depth(settings, self.on_cpu):
            assembly = 0
        saved = 1 if settings.checkpoint_replay == "never" else 10
        work = {
            "environment": 1,
            "policy": 1 / rollout.group_size,
            "learner": samples if self.on_cpu else batches,
            "replay": unrolls + calls + updates + assembly,
            "checkpoints": saved / settings.checkpoint_seconds,
        }
        return {part: cost * (1e6 if part == self.slow else 1) for part, cost in work.items()}

    def actors(self):
        return min(self.run_settings().num_actors, self.builder().make_rollout().num_groups)

    def seconds(self):
        """The totals that a meter would have after one actor step."""
        work = self.work()
        acting = (work["environment"] + work["policy"]) / self.actors()
        learning = work["learner"] + work["replay"] + work["checkpoints"]
        wall = max(acting, learning)
        return work | {"wall": wall, "waiting": wall - learning, "lane/0/0": acting}

    def sentence(self):
        builder, settings = self.builder(), self.run_settings()
        storage = settings.frame_storage
        found = levers.find(
            builder, self.spec(), settings, frame_storage=storage, learner_on_cpu=self.on_cpu
        )
        groups = builder.make_rollout().num_groups
        facts = True, "reproducible", 64, self.actors(), groups, self.on_cpu, False, found
        diagnosis = bottleneck.diagnose(self.seconds(), bottleneck.Setup(*facts))
        assert diagnosis.limited_by == self.slow
        return diagnosis.sentence

    def changed(self, flag, verb, text):
        values = agent_flags.values(self.builder()) | vars(self.run_settings())
        if text:
            value = int(text) if text.isdigit() else text
        elif verb == "raise":
            value = values[flag] * 2
        elif isinstance(values[flag], float):
            value = values[flag] / 2
        else:
            value = math.ceil(values[flag] / 2)
        if flag in vars(self.run_settings()):
            return dataclasses.replace(self, settings=self.settings | {flag: value})
        return dataclasses.replace(self, config=self.config | {flag: value})

    def followings(self):
        """The run after each of the sentence's alternatives, read as a user would read them."""
        clauses = re.findall(
            r"(raise|lower|use|set) (--.*?)(?=, or |; or |, which|, each|\.$)", self.sentence()
        )
        for verb, clause in clauses:
            for alternative in re.split(r", | or ", clause):
                model = self
                for flag, text in re.findall(r"--(\w+)(?:=(\w+))?", alternative):
                    model = model.changed(flag, verb, text)
                yield f"{verb} {alternative}", model


@pytest.mark.parametrize("agent", ["impala", "ppo", "dqn", "r2d2", "sac", "vdn"])
@pytest.mark.parametrize(
    ("slow", "options"),
    [
        ("environment", {}),
        ("environment", {"settings": {"num_actors": 2}, "config": {"num_groups": 2}}),
        ("policy", {}),
        ("replay", {}),
        ("replay", {"settings": {"prefetch": 2, "frame_storage": "raw"}}),
        ("learner", {"on_cpu": False}),
        ("checkpoints", {}),
        ("checkpoints", {"settings": {"checkpoint_replay": "never"}}),
    ],
)
def test_following_any_of_the_advice_helps(agent, slow, options):
    before = Model(agent, slow, **options)
    followings = dict(before.followings())
    assert flags_in(" ".join(followings)) == flags_in(before.sentence()) != set()
    for advice, after in followings.items():
        assert after.seconds()["wall"] < before.seconds()["wall"], advice


@pytest.mark.parametrize(
    ("agent", "config", "flags"),
    [
        ("impala", {}, set()),
        ("impala", {"samples_per_insert": 4}, {"samples_per_insert"}),
        ("ppo", {}, {"passes"}),
        ("ppo", {"passes": 1}, set()),
        ("dqn", {}, {"samples_per_insert"}),
    ],
)
def test_less_reuse_is_advised_only_where_items_are_reused(agent, config, flags):
    before = Model(agent, "learner", config=config)
    assert flags_in(before.sentence()) == flags
    for _, after in before.followings():
        assert after.seconds()["wall"] < before.seconds()["wall"]


def test_replays_own_work_is_not_blamed_on_the_samples_per_insert():
    assert (
        Model("impala", "replay")
        .sentence()
        .endswith(
            "use --frame_storage=raw, or use --prefetch=2; or else raise --group_size or "
            "--batch_size, which changes the result."
        )
    )


def find(agent, environment, **settings):
    spec = spec_of(environment)
    builder, chosen = builder_of(agent).configure(spec), RunSettings(**settings)
    return levers.find(builder, spec, chosen, frame_storage="compressed", learner_on_cpu=True)


def test_raw_frames_are_advised_only_if_they_fit(monkeypatch):
    assert find("dqn", "Pong").frame_storage
    monkeypatch.setattr(host, "available_memory", lambda: 4 * 2**30)
    assert not find("dqn", "Pong").frame_storage


def test_bfloat16_is_advised_only_for_convolutions_on_a_processor_that_has_it(monkeypatch):
    assert find("ppo", "Pong", kernels="onednn").precision
    assert not find("ppo", "Pong").precision  # The sparse kernels are float32.
    assert not find("ppo", "CartPole-v1").precision
    assert not find("ppo", "Pong", kernels="onednn", precision="bfloat16").precision
    monkeypatch.setattr(host, "has_bfloat16", lambda: False)
    assert not find("ppo", "Pong", kernels="onednn").precision


def test_a_second_thread_of_xla_is_advised_only_for_a_wide_mlp():
    spec = spec_of("Pendulum-v1")
    sentences = every_sentence(builder_of("sac").configure(spec), spec)
    assert any("use --xla_threads=2" in sentence for sentence in sentences)
    assert not find("sac", "Pendulum-v1", xla_threads=2).xla_threads
    assert not find("ppo", "CartPole-v1").xla_threads


@pytest.mark.parametrize("agent", ["impala", "ppo", "dqn"])
def test_a_buffer_above_the_one_that_is_named_loosens_the_limiter_on_both_sides(agent):
    spec, least = spec_of("CartPole-v1"), find(agent, "CartPole-v1").error_buffer
    before, after = (
        builder_of(agent, error_buffer=buffer)
        .configure(spec)
        .make_feeds(spec)[0]
        .table.rate_limiter
        for buffer in (None, least + 1)
    )
    assert after.min_diff < before.min_diff and after.max_diff > before.max_diff
