import hypothesis
import pytest
from hypothesis import strategies

from acmelite.agents import ppo
from acmelite.errors import ConfigError, RunError
from acmelite.runner.storage import builder_settings, population_files
from acmelite.sweep.population import selection
from acmelite.sweep.population.settings import PopulationSettings
from tests.runner.planning.agent_settings import spec_of

BUILDER = ppo.PPOBuilder(ppo.PPOConfig(gae_lambda=1.0)).configure(spec_of("CartPole-v1"))
NAMES = ["clip", "discount", "gae_lambda", "learning_rate"]
DIVERGED = "diverged"


def chosen(seed=0, **settings):
    return selection.Selection(
        PopulationSettings(**settings), selection.ranges_of(BUILDER, ["learning_rate"]), seed
    )


def standing_of(score):
    return {"score": None if score == DIVERGED else score, "diverged": score == DIVERGED}


def certain_to_stay(scores, missing, **settings):
    known = [None if each in missing else standing_of(score) for each, score in enumerate(scores)]
    return sorted(chosen(size=len(scores), **settings).certain_to_stay(known))


def decide(scores, actor_steps=100, seed=0, **settings):
    standings = [standing_of(score) for score in scores]
    values = [{"learning_rate": 10.0**-member} for member in range(len(scores))]
    return chosen(seed, size=len(scores), **settings).decide(actor_steps, standings, values)


@pytest.mark.parametrize(
    ("scores", "objective", "copied"),
    [
        ([3, 1, 4, 2], "return", [None, 2, None, None]),
        ([3, 1, 4, 2], "-cost", [None, None, 1, None]),
        ([5, 5, 5, 5], "return", [None] * 4),
        ([None, 1, 2, None], "return", [None, 2, None, None]),
        ([None, None, 2, None], "return", [None] * 4),
        ([3, 1, DIVERGED, 2], "return", [None, None, 0, None]),
        ([DIVERGED, None, DIVERGED, DIVERGED], "return", [1, None, 1, 1]),
    ],
)
def test_the_worst_and_the_diverged_copy_the_best(scores, objective, copied):
    assert [entry["copied"] for entry in decide(scores, objective=objective)] == copied


@pytest.mark.parametrize(
    ("scores", "missing", "staying"),
    [
        ([3, 1, 4, 2], {1}, [0, 2]),
        ([3, 1, 4, 2], {0, 1, 3}, []),
        ([5, 5, 5, 5], {1, 3}, [0]),
        ([3, 1, DIVERGED, 2], {3}, [0, 1]),
    ],
)
def test_a_member_is_certain_to_stay_once_enough_are_behind_it(scores, missing, staying):
    assert certain_to_stay(scores, missing) == staying


@hypothesis.given(
    scores=strategies.lists(strategies.sampled_from([1, 2, 3, 4, None, DIVERGED]), max_size=7),
    missing=strategies.sets(strategies.integers(0, 8)),
    objective=strategies.sampled_from(["return", "-cost"]),
    replaced_share=strategies.sampled_from([0.1, 0.25, 0.5]),
)
def test_no_late_standing_makes_such_a_member_copy(scores, missing, objective, replaced_share):
    scores = [*scores, 2, 3]
    settings = {"objective": objective, "replaced_share": replaced_share}
    entries = decide(scores, **settings)
    for member in certain_to_stay(scores, missing, **settings):
        assert entries[member]["copied"] is None


def test_a_copy_has_its_donors_settings_times_a_factor_and_the_others_keep_theirs():
    factors = set()
    for seed in range(40):
        entries = decide(range(8), seed=seed)
        for member, entry in enumerate(entries):
            rate = entry["settings"]["learning_rate"]
            if member < 2:
                assert entry["copied"] in (6, 7)
                factors.add(rate * 10 ** entry["copied"])
            else:
                assert (entry["copied"], rate) == (None, 10.0**-member)
    assert all(1.7 < max(factor, 1 / factor) <= 3.0001 for factor in factors)
    assert 25 < sum(factor > 1 for factor in factors) < 55


def test_a_decision_follows_from_the_seed_and_the_count_of_steps():
    assert decide([1, 2]) == decide([1, 2])
    assert decide([1, 2]) != decide([1, 2], actor_steps=200) != decide([1, 2], seed=1)


def test_member_0_starts_as_given_and_the_others_lie_on_both_sides():
    first, *others = (each["learning_rate"] for each in chosen().start({"learning_rate": 1e-3}))
    assert first == 1e-3 and (min(others), max(others)) == (2.5e-4, 4e-3)
    assert len({chosen(seed).seed_of(member) for seed in range(3) for member in range(4)}) == 12


@hypothesis.given(strategies.lists(strategies.sampled_from([1e-6, 0.5, 3, 1e6]), max_size=30))
def test_no_series_of_mutations_leaves_the_limits(factors):
    values = builder_settings.numbers(BUILDER, NAMES)
    ranges = selection.ranges_of(BUILDER, NAMES)
    for factor in factors:
        values = {name: ranges[name].scaled(value, factor) for name, value in values.items()}
    assert builder_settings.replaced(BUILDER, values).config.learning_rate <= 10**6
    assert min(values.values()) > 0


def test_a_share_moves_by_its_odds_and_can_leave_its_top():
    discount = selection.ranges_of(BUILDER, NAMES)["discount"]
    assert [round(discount.scaled(x, 2), 4) for x in (0.01, 0.99, 1)] == [0.0198, 0.995, 0.995]


def test_a_copy_wins_only_once_its_settings_have_been_tried():
    def winner(num_steps, scores):
        generation = {"actor_steps": 100, "members": [{"copied": 1}, {"copied": None}]}
        rules = {"objective": "return", "generation_steps": 100}
        record = {"rules": rules, "num_steps": num_steps, "generations": [generation]}
        return selection.winner(record, [{"score": score} for score in scores])

    assert [winner(149, [9, 8]), winner(150, [9, 8]), winner(149, [9, None])] == [1, 0, 0]
    with pytest.raises(RunError, match="No member has a score"):
        winner(200, [None, None])


def test_a_setting_at_zero_is_refused():
    with pytest.raises(ConfigError, match="entropy_cost starts at 0"):
        selection.ranges_of(BUILDER.with_settings(entropy_cost=0), ["entropy_cost"])


def test_a_members_schedule_follows_its_state_through_the_copies():
    def generation(steps, member, donor, rate):
        entries = [{"copied": None}, {"copied": None}, {"copied": None}]
        entries[member] = {"copied": donor, "settings": rate}
        return {"actor_steps": steps, "members": entries}

    generations = [generation(10, 1, 2, "d"), generation(20, 0, 1, "e"), generation(30, 1, 2, "f")]
    record = {"start": ["a", "b", "c"], "generations": generations}
    assert population_files.schedule_of(record, 0) == [(0, "c"), (10, "d"), (20, "e")]
    assert population_files.schedule_of(record, 2) == [(0, "c")]
