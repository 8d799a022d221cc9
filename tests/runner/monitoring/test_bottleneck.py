import pytest

from acmelite.runner.monitoring.bottleneck import Setup, diagnose
from acmelite.runner.monitoring.levers import Levers
from acmelite.runner.planning.placement import Costs, Placement, place
from acmelite.runner.settings import RunSettings

LEVERS = Levers(flags=frozenset({"num_groups", "group_size", "batch_size"}))
SETUP = Setup(True, "reproducible", cores=8, actors=2, groups=4, learner_on_cpu=True, levers=LEVERS)
ACTOR_BOUND = {"waiting": 8, "learner": 2, "lane/0/0": 3, "lane/1/0": 10, "cpu/actors": 13}
LEARNER_BOUND = {"lane/0/0": 2, "environment": 2, "cpu/learner": 10}


@pytest.mark.parametrize(
    ("seconds", "setup", "part", "words"),
    [
        (
            ACTOR_BOUND | {"environment": 12, "policy": 1},
            {},
            "environment",
            "actor/1): raise --num_a",
        ),
        (ACTOR_BOUND | {"environment": 12}, {"groups": 2}, "environment", "raise --num_groups"),
        (ACTOR_BOUND | {"environment": 1, "policy": 12}, {}, "policy", "inference"),
        (LEARNER_BOUND | {"learner": 10}, {}, "learner", "use a GPU"),
        (LEARNER_BOUND | {"learner": 10}, {"learner_on_cpu": False}, "learner", "--batch_size"),
        (LEARNER_BOUND | {"learner": 3, "replay": 7}, {}, "replay", "--group_size"),
        (LEARNER_BOUND | {"learner": 3, "checkpoints": 7}, {}, "checkpoints", "_seconds"),
        (ACTOR_BOUND | {"environment": 13, "cpu/learner": 6}, {"cores": 2}, "environment", "all 2"),
        ({"environment": 6, "learner": 4}, {"distributed": False}, "environment", "--run_dist"),
    ],
)
def test_the_sentence_names_who_limits_and_what_to_change(seconds, setup, part, words):
    diagnosis = diagnose(seconds | {"wall": 10}, SETUP._replace(**setup))
    assert diagnosis.limited_by == part and words in diagnosis.sentence


@pytest.mark.parametrize(
    ("actor", "actor_cpu", "learner", "machine", "expected"),
    [
        (7, 7, 6, {"cores": 2, "learner_cores": 2, "native": True}, Placement(1, 2)),
        (7, 7, 6, {"cores": 1, "learner_cores": 1, "native": True}, Placement(1, 1)),
        (1, 1, 9, {"cores": 8, "learner_cores": 4, "native": False}, Placement(1, 1)),
        (9, 9, 1, {"cores": 5, "learner_cores": 0, "native": False}, Placement(4, 1)),
        (99, 1, 1, {"cores": 2, "learner_cores": 2, "native": False}, Placement(8, 1)),
    ],
    ids=["balanced", "one core", "heavy learner", "accelerator", "environment that waits"],
)
def test_auto_follows_the_cores_and_the_measurement(actor, actor_cpu, learner, machine, expected):
    costs, settings = Costs(actor, actor_cpu, learner, 0, 1), RunSettings(run_distributed=True)
    assert place(settings, costs, groups=8, **machine) == expected
