"""The time and the size of a report on made-up logs: 57 games, 3 seeds, 100,000 episodes each."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from acmelite import environments
from acmelite.agents.impala import IMPALABuilder
from acmelite.results import atari57, logs
from acmelite.runner.monitoring import csv_logs
from benchmarks import watching

_SEEDS, _EPISODES, _PROGRESS_ROWS = 3, 100_000, 4000
_METRICS = "entropy={:.6g} gradient_norm={:.6g} loss={:.6g} value_loss={:.6g}"


def _csv(columns: dict[str, np.ndarray]) -> str:
    rows = zip(*(map(str, column.tolist()) for column in columns.values()), strict=True)
    return "".join(f"{','.join(row)}\n" for row in [list(columns), *rows])


def _write_run(folder: Path, game: str, seed: int, random: np.random.Generator) -> None:
    folder.mkdir(parents=True)
    lengths, (low, high) = random.integers(200, 800, _EPISODES), atari57.references()[game]
    steps, skill = lengths.cumsum(), np.linspace(0, 1, _EPISODES) ** 0.5 * random.lognormal()
    returns = (low + (high - low) * skill * random.lognormal(0, 0.3, _EPISODES)).round()
    columns = steps, (steps / 1300).round(3), returns, lengths
    (folder / csv_logs.EPISODES).write_text(
        _csv(dict(zip(csv_logs.EPISODE_COLUMNS, columns, strict=True)))
    )
    steps = steps[:: _EPISODES // _PROGRESS_ROWS]
    names = *logs.RATES, *(f"{kind}_share" for kind in csv_logs.SHARES)
    figures = {name: random.random(_PROGRESS_ROWS).round(4) for name in names}
    metrics = random.random((_PROGRESS_ROWS, 4))
    figures["metrics"] = np.array([_METRICS.format(*row) for row in metrics])
    clocks = {"actor_steps": steps, "seconds": (steps / 1300).round(3)}
    (folder / csv_logs.PROGRESS).write_text(_csv(clocks | figures))
    config = {"format_version": 1, "agent": "impala", "seed": seed}
    described = {
        "hyperparameters": IMPALABuilder().hyperparameters(),
        "environment": environments.make(game).describe(),
    }
    (folder / "config.json").write_text(json.dumps(config | described))


def main() -> None:
    print(watching.hardware(), flush=True)
    random = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        for game in atari57.references():
            for seed in range(_SEEDS):
                _write_run(Path(folder, game, f"seed{seed}"), game, seed, random)
        start = time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", "acmelite", "report", folder, f"--output={folder}/report.html"],
            check=True,
        )
        seconds, size = time.perf_counter() - start, Path(folder, "report.html").stat().st_size
    busy = os.times().children_user + os.times().children_system
    print(f"{seconds:.1f} s, {busy:.1f} s of processor time, {size / 1e6:.2f} MB")


if __name__ == "__main__":
    main()
