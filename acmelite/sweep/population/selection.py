"""Who copies whom, and with which settings. Each draw follows from the seed and a step count."""

import dataclasses
import math
from collections.abc import Mapping, Sequence

import numpy as np

from acmelite import seeding
from acmelite.builder import Builder
from acmelite.errors import ConfigError, RunError
from acmelite.runner.planning.limits import LIMITS
from acmelite.runner.steering.member import LOWEST
from acmelite.runner.storage import builder_settings
from acmelite.runner.storage.population_files import Entry, PopulationRecord, Standing
from acmelite.sweep.population.settings import PopulationSettings

_DIGITS = 6  # So that a value reads well, and float32 tells it from its neighbours.
_TINY = 1e-30
_NEAREST_TO_THE_TOP = 0.999_99  # Of a range. At its very top, no factor would move a value.
_START_BELOW_THE_TOP = 0.99


@dataclasses.dataclass(frozen=True)
class Range:
    """The values that a setting may have."""

    lowest: float
    highest: float
    is_share: bool  # It lies between 0 and 1, like a discount.

    @classmethod
    def of(cls, setting: builder_settings.Setting) -> "Range":
        largest = LIMITS.get(setting.name, 1 / _TINY)
        minimum, above, maximum = (
            setting.limits.get(key) for key in ("minimum", "above", "maximum")
        )
        lowest = -largest if minimum is None else minimum
        if above is not None:
            lowest = above + max(abs(above) * 10 ** (1 - _DIGITS), _TINY)
        highest = largest if maximum is None else maximum
        return cls(lowest, highest, is_share=lowest >= 0 and highest == 1)

    def scaled(self, value: float, factor: float) -> float:
        """Of a share, the odds are scaled: a factor of 2 takes 0.01 to 0.02, and 0.99 to 0.995."""
        if self.is_share:
            value = _START_BELOW_THE_TOP if value == 1 else value
            odds = factor * value / (1 - value)
            scaled = min(odds / (1 + odds), _NEAREST_TO_THE_TOP)
        else:
            scaled = factor * value
        return min(max(float(f"{scaled:.{_DIGITS}g}"), self.lowest), self.highest)


def ranges_of(builder: Builder, names: Sequence[str]) -> dict[str, Range]:
    for name, value in builder_settings.numbers(builder, names).items():
        if value == 0:
            raise ConfigError(
                f"{name} starts at 0, and mutation multiplies it. Give it another start, as in "
                f"--{name}=0.001, or take it out of --mutate."
            )
    settings = builder_settings.of(builder)
    return {name: Range.of(settings[name]) for name in names}


def ranking(standings: Sequence[Standing], objective: str) -> list[int]:
    """The members that have a score, the best first. Of equal ones, the lower number is first."""
    sign = 1 if objective.startswith(LOWEST) else -1
    scores = {
        member: sign * standing["score"]
        for member, standing in enumerate(standings)
        if standing["score"] is not None
    }
    return sorted(scores, key=scores.__getitem__)


def winner(record: PopulationRecord, standings: Sequence[Standing]) -> int:
    """The best at the end. A copy must have had half a generation to show what its settings do."""
    objective = record["rules"]["objective"]
    ranked = ranking(standings, objective)
    if not ranked:
        raise RunError(
            f"No member has a score, so none wins. That takes a learner step, and an episode that "
            f"has ended with a number for {objective.removeprefix(LOWEST)}. Give the members more "
            "steps, or check --objective."
        )
    if not record["generations"]:
        return ranked[0]
    last = record["generations"][-1]
    if 2 * (record["num_steps"] - last["actor_steps"]) >= record["rules"]["generation_steps"]:
        return ranked[0]
    return min(ranked, key=lambda member: last["members"][member]["copied"] is not None)


@dataclasses.dataclass(frozen=True)
class Selection:
    settings: PopulationSettings
    ranges: Mapping[str, Range]
    seed: int

    def _draws(self, actor_steps: int) -> np.random.Generator:
        key = seeding.key_data(self.seed, seeding.Purpose.POPULATION, step=actor_steps)
        return np.random.default_rng(key)

    def seed_of(self, member: int) -> int:
        return (
            seeding.integer(self.seed, seeding.Purpose.POPULATION, member) if member else self.seed
        )

    def start(self, given: Mapping[str, float]) -> list[dict[str, float]]:
        """Each setting is spread evenly on a log scale, and dealt to the members at random."""
        draws = self._draws(0)
        exponents = np.linspace(1, -1, self.settings.size)
        exponents = np.delete(exponents, self.settings.size // 2)  # Member 0 has the middle.
        members = [dict(given) for _ in range(self.settings.size)]
        for name, limits in self.ranges.items():
            for values, exponent in zip(members[1:], draws.permutation(exponents), strict=True):
                values[name] = limits.scaled(given[name], self.settings.start_spread**exponent)
        return members

    def _mutated(self, values: Mapping[str, float], draws: np.random.Generator) -> dict[str, float]:
        """A factor is at least the square root of the largest, so that its effect can be seen."""
        mutated = {}
        for name, limits in self.ranges.items():
            exponent = draws.choice([-1, 1]) * draws.uniform(0.5, 1)
            mutated[name] = limits.scaled(values[name], self.settings.mutation_factor**exponent)
        return mutated

    def _replaced_count(self) -> int:
        return max(math.floor(self.settings.size * self.settings.replaced_share), 1)

    def certain_to_stay(self, standings: Sequence[Standing | None]) -> list[int]:
        """Members that will copy nobody, whatever the standings that are still missing."""
        known = [each or Standing(score=None, diverged=False) for each in standings]
        diverged_count = sum(standing["diverged"] for standing in known)
        at_risk = max(self._replaced_count() - diverged_count, 0)
        worst_first = ranking(known, self.settings.objective)[::-1]
        return worst_first[at_risk:]

    def decide(
        self, actor_steps: int, standings: Sequence[Standing], values: Sequence[dict[str, float]]
    ) -> list[Entry]:
        """`values` are those that each member has had. Some member must not have diverged."""
        draws = self._draws(actor_steps)
        ranked = ranking(standings, self.settings.objective)
        diverged = [member for member, standing in enumerate(standings) if standing["diverged"]]
        count = self._replaced_count()
        best = ranked[:count] or [each for each in range(len(standings)) if each not in diverged]
        worst = ranked[count:][::-1][: max(count - len(diverged), 0)]
        entries = [
            Entry(**standing, copied=None, settings=own)
            for standing, own in zip(standings, values, strict=True)
        ]
        for member in diverged + worst:
            donor = best[draws.integers(len(best))]
            if member in diverged or standings[member]["score"] != standings[donor]["score"]:
                entries[member]["copied"] = donor
                entries[member]["settings"] = self._mutated(values[donor], draws)
        return entries
