"""SQIL and GAIL with their default settings, from 10 episodes of a teacher and no rewards.

A score puts random play at 0 and the teacher at 100. As a control, each student is shown 10
episodes of random play in their place: what it earns then is not imitation.
"""

import argparse
import tempfile
from pathlib import Path
from typing import NamedTuple

import acmelite
from acmelite import agents, datasets
from acmelite.agents import wrappers
from benchmarks import teachers, watching

_DATASETS = {
    "expert": {"episodes": 10},
    "control": {"episodes": 10, "epsilon": 1.0},
    "random": {"episodes": 200, "epsilon": 1.0},
}


class _Row(NamedTuple):
    wrapper: str
    agent: str
    environment: str
    steps: int


_ROWS = (
    _Row("SQIL", "dqn", "CartPole-v1", 40_000),
    _Row("GAIL", "ppo", "CartPole-v1", 60_000),
    _Row("SQIL", "dqn", "Acrobot-v1", 15_000),
    _Row("GAIL", "ppo", "Acrobot-v1", 100_000),
    _Row("SQIL", "sac", "Pendulum-v1", 8000),
    _Row("GAIL", "sac", "Pendulum-v1", 10_000),
)


def _prepare(folder: Path, environment: str) -> teachers.Scale:
    """Trains the teacher and records the datasets, unless the folder has them."""
    run_dir = folder / "teacher"
    teachers.train(environment, run_dir)
    for name, options in _DATASETS.items():
        if not (folder / name).exists():
            acmelite.record(run_dir, folder / name, **options)
    random_play = datasets.load(folder / "random")
    return teachers.Scale(random_play.mean_return, teachers.mean_return(run_dir))


def _student_return(folder: Path, row: _Row, data: str, seed: int) -> float:
    wrapper = getattr(wrappers, row.wrapper)
    builder = wrapper(agents.named(row.agent).BUILDER(), datasets.load(folder / data))
    run_dir = folder / f"{row.wrapper}-{row.agent}-{data}-seed{seed}"
    acmelite.run(
        builder, row.environment, num_steps=row.steps, seed=seed, run_dir=run_dir, quiet=True
    )
    return teachers.mean_return(run_dir)


def _report(folder: Path, environment: str, arguments: argparse.Namespace) -> None:
    scale = _prepare(folder, environment)
    print(f"{environment}: random play {scale.random:.0f}, the teacher {scale.teacher:.0f}")
    for row in _ROWS:
        if row.environment != environment or row.wrapper not in arguments.wrapper:
            continue
        returns = [_student_return(folder, row, "expert", seed) for seed in arguments.seeds]
        controls = [_student_return(folder, row, "control", seed) for seed in arguments.seeds]
        print(
            f"{row.wrapper} around {row.agent}, {row.steps:,} steps: returns "
            f"{', '.join(f'{x:.0f}' for x in returns)}; scores "
            f"{', '.join(f'{scale.score(x):.0f}' for x in returns)}; the control's scores "
            f"{', '.join(f'{scale.score(x):.0f}' for x in controls)}",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    tasks = list(dict.fromkeys(row.environment for row in _ROWS))
    parser.add_argument("--environment", nargs="+", default=tasks, choices=tasks)
    parser.add_argument("--wrapper", nargs="+", default=["SQIL", "GAIL"], choices=["SQIL", "GAIL"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--folder", type=Path, help="keeps the runs, so that the command resumes")
    arguments = parser.parse_args()
    print(watching.hardware(), flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        for environment in arguments.environment:
            _report((arguments.folder or Path(scratch)) / environment, environment, arguments)


if __name__ == "__main__":
    main()
