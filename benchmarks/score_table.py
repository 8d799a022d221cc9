"""The rows of the README's table of scores, the records of their runs, and the table's text."""

import dataclasses
import json
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import scipy.stats

from acmelite.results import published

ROOT = Path(__file__).parents[1]
RECORD = "record.json"
LATEST_EPISODES = 100  # Of training, for a row that is scored without an evaluation.

_BEGIN = "<!-- Made by `python -m benchmarks.scores --table`, from the records in results/. -->\n"
_END = "<!-- End of the table of scores. -->\n"


class Published(NamedTuple):
    score: float
    name: str
    source: str


def _published(name: str, task: str, steps: int) -> Published:
    (result,) = [x for x in published.results() if x.name == name and task in x.scores]
    score = result.scores[task][result.steps.index(steps)]
    return Published(score, name, f"{result.protocol} From {result.credit}.")


@dataclasses.dataclass(frozen=True)
class Row:
    agent: str
    environment: str
    steps: int
    target: float | None  # For the mean over the seeds.
    published: Published | None
    seeds: Sequence[int] = (0, 1, 2)
    episodes: int = 30  # Of the last policy's evaluation. With 0, training episodes are scored.
    each_seed: bool = False  # Whether every seed must reach the target.
    eval_steps: int = 0  # Between the points of a curve, which must then still rise at its end.

    @property
    def name(self) -> str:
        return f"{self.agent}-{self.environment.rpartition(':')[2]}"

    def folder(self, root: Path, seed: int) -> Path:
        return root / self.name / f"seed{seed}"


def _atari(game: str, target: float, each_seed: bool) -> Row:
    ppo = _published("PPO, DreamerV3's baseline", game, 5_000_000)
    return Row("impala", game, 5_000_000, target, ppo, (0, 1), episodes=0, each_seed=each_seed)


def _mujoco(agent: str, task: str, steps: int, target: float | None, peer: str | None) -> Row:
    return Row(agent, f"{task}-v5", steps, target, _published(peer, task, steps) if peer else None)


def _minatar(game: str) -> Row:
    """On gymnax's games, as the published scores are. Those of pgx have sticky actions."""
    ppo = _published("PPO, gymnax", f"{game}-MinAtar", 10_000_000)
    return Row("pqn", f"gymnax:{game}-MinAtar", 10_000_000, ppo.score, ppo, episodes=100)


_SAD = Published(24.0, "SAD", "Two players, after far longer training. Hu and Foerster (2020).")

ROWS = (
    _atari("Pong", 15, each_seed=True),
    _atari("Breakout", 40, each_seed=False),
    _mujoco("ppo", "Hopper", 1_000_000, 2000, "PPO, CleanRL"),
    _mujoco("ppo", "Walker2d", 1_000_000, None, "PPO, CleanRL"),
    _mujoco("sac", "HalfCheetah", 200_000, 5000, "SAC, Stable-Baselines3"),
    _mujoco("sac", "Walker2d", 200_000, None, "SAC, Stable-Baselines3"),
    _mujoco("td3", "HalfCheetah", 200_000, 5000, "TD3, Stable-Baselines3"),
    _mujoco("td3", "Walker2d", 200_000, None, "TD3, Stable-Baselines3"),
    _mujoco("mpo", "HalfCheetah", 200_000, 3000, None),
    _mujoco("mpo", "Walker2d", 200_000, None, None),
    _minatar("Asterix"),
    _minatar("Breakout"),
    _minatar("Freeway"),
    _minatar("SpaceInvaders"),
    Row("sad_aux", "small_hanabi", 10_000_000, 7, None, seeds=(0,), episodes=1000),
    Row("sad_aux", "hanabi", 20_000_000, 8, _SAD, (0,), 1000, eval_steps=250_000),
)


@dataclasses.dataclass(frozen=True)
class Record:
    """What a finished run leaves, beside its config.json and its thinned episodes.csv."""

    seed: int
    score: float  # The mean of `returns`.
    scored_by: str
    actor_steps: int
    seconds: float  # Of training.
    cores: int
    processor: str
    commits: list[str]  # There are several if the run was resumed with other code.
    note: str
    params_sha256: str
    protocol: dict[str, object]
    returns: list[float]
    curve: list[list[float]]  # The steps and the mean return of each evaluation during training.
    device: str = "cpu"  # The learner's.

    def write(self, path: Path) -> None:
        lines = [f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in vars(self).items()]
        path.write_text("{\n" + ",\n".join(lines) + "\n}\n")

    def still_rises(self) -> bool:
        """Whether the slope of the curve's last third is two standard errors above zero."""
        size = len(self.curve) // 3
        if size < 3:
            return False
        steps, scores = zip(*self.curve[-size:], strict=True)
        line = scipy.stats.linregress(steps, scores)
        return bool(line.slope > 2 * line.stderr)

    def setup(self) -> str:
        cores = "1 core" if self.cores == 1 else f"{self.cores} cores"
        hardware = f"{cores} of {self.processor}"
        if self.device != "cpu":
            hardware = f"{self.device} and {hardware}"
        return f"{hardware}, commit {' and '.join(self.commits)}. {self.note}"


def records_of(row: Row, results: Path) -> list[Record]:
    paths = [row.folder(results, seed) / RECORD for seed in row.seeds]
    return [Record(**json.loads(path.read_text())) for path in paths if path.exists()]


def _number(score: float) -> str:
    return f"{score:,.0f}" if abs(score) >= 1000 else f"{score:.1f}"


def _steps(count: float) -> str:
    return f"{count / 1e6:.3g}M"


def _target(row: Row, records: Sequence[Record]) -> str:
    if row.target is None:
        return ""
    text = f"{row.target:,g}"
    if row.each_seed:
        text += " on each seed"
    if row.eval_steps:
        text += ", and rising at the end"
    if len(records) < len(row.seeds):
        return text
    scores = [record.score for record in records]
    is_met = (min(scores) if row.each_seed else statistics.mean(scores)) >= row.target
    if row.eval_steps:
        is_met = is_met and all(record.still_rises() for record in records)
    return f"{text}: met" if is_met else f"{text}: **missed**"


def _ours(row: Row, records: Sequence[Record]) -> str:
    if not records:
        return "not run"
    mean = f"**{_number(statistics.mean(record.score for record in records))}**"
    if len(records) < len(row.seeds):
        return f"{mean}, {len(records)} of {len(row.seeds)} seeds"
    return mean


def _cells(row: Row, records: Sequence[Record], notes: list[str]) -> list[str]:
    """`notes` gains those that the cells refer to."""

    def mark(note: str) -> str:
        if note not in notes:
            notes.append(note)
        return f"[{notes.index(note) + 1}]"

    steps = _steps(row.steps)
    theirs = ""
    if row.published:
        source = mark(f"{row.published.name}. {row.published.source}")
        theirs = f"{_number(row.published.score)} {source}"
    seeds = ", ".join(f"{record.seed}: {_number(record.score)}" for record in records)
    how = ""
    if records:
        steps = _steps(statistics.mean(record.actor_steps for record in records))
        minutes = statistics.mean(record.seconds for record in records) / 60
        marks = {mark(f"{record.scored_by}. {record.setup()}".strip()) for record in records}
        how = f"{minutes:.0f} min {' '.join(sorted(marks))}"
    task = [f"`{row.agent}`", row.environment, steps]
    return [*task, _ours(row, records), theirs, _target(row, records), seeds, how]


def table(results: Path, rows: Sequence[Row] = ROWS) -> str:
    """In Markdown, with numbered notes on the protocols, the sources and the machines."""
    header = ["Agent", "Task", "Steps", "Ours", "Published", "Target", "By seed", "Per run"]
    notes: list[str] = []
    body = [_cells(row, records_of(row, results), notes) for row in rows]
    lines = [f"| {' | '.join(cells)} |" for cells in [header, ["---"] * len(header), *body]]
    numbered = [f"{number}. {note}" for number, note in enumerate(notes, 1)]
    return "\n".join([*lines, "", *numbered]) + "\n"


def with_table(page: str, results: Path) -> str:
    """The page with today's table between its two marks."""
    before, rest = page.split(_BEGIN)
    _, after = rest.split(_END)
    return f"{before}{_BEGIN}\n{table(results)}\n{_END}{after}"
