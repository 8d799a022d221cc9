"""Runs `acmelite train` with absurd sizes, and shows the longest time and the most memory.

Each command must exit with 2 and name its flag, within 5 s and 500 MB. Give words to run only the
commands that contain one of them: `python -m benchmarks.absurd_sizes hidden_size`.
"""

import os
import resource
import subprocess
import sys
import tempfile
import threading
import time
from typing import NamedTuple

_MEMORY_CAP_BYTES = 12 * 10**9
_TIMEOUT_SECONDS = 60
_MOST_SECONDS = 5
_MOST_BYTES = 500 * 10**6

# The last flag of each is the one that the refusal must name.
_COMMANDS = (
    # Beyond a limit.
    "impala --batch_size=1e9",
    "impala --unroll_length=1e9",
    "impala --group_size=1e7",
    "impala --num_groups=1e6",
    "impala --num_groups=1e12",
    "impala --policy_lag=1e9",
    "impala --max_noops=1e9",
    "ppo --hidden_size=1e6",
    "ppo --decay_steps=1e10",
    "ppo --eval_episodes=1e9",
    "dqn --n_step=1e9",
    "dqn --target_period=1e12",
    "dqn --samples_per_insert=1e9",
    "dqn --error_buffer=1e300",
    # Within the limits, and refused for its tables or its memory. These take the most work.
    "dqn --error_buffer=1e9",
    "dqn --batch_size=1048576",
    "dqn --replay_size=1e11",
    "impala --torso=resnet --batch_size=1e6",
    "impala --unroll_length=1e6",
    "impala --group_size=1e6",
    "impala --num_groups=16384",
    "impala --policy_lag=10000",
    "ppo --hidden_size=65536",
    "r2d2 --lstm_size=65536",
    "r2d2 --burn_in=1e5",
    "sac --hidden_size=65536",
    "sad_aux --hidden_layers=128 --lstm_layers=32 --hidden_size=65536",
)


class Outcome(NamedTuple):
    seconds: float
    peak_bytes: int
    is_refused: bool  # With exit code 2, and by the flag's name.


def _run(command: str) -> Outcome:
    flag = command.split()[-1].partition("=")[0]
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as output:
        arguments = ["-m", "acmelite", "train", *command.split(), f"--run_dir={folder}/run"]
        start = time.perf_counter()
        process = subprocess.Popen([sys.executable, *arguments], stdout=output, stderr=output)
        timer = threading.Timer(_TIMEOUT_SECONDS, process.kill)
        timer.start()
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        timer.cancel()
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        is_refused = process.returncode == 2 and flag in output.read()
    unit = 1 if sys.platform == "darwin" else 1024
    return Outcome(seconds, usage.ru_maxrss * unit, is_refused)


def main() -> None:
    words = sys.argv[1:] or [""]
    commands = [command for command in _COMMANDS if any(word in command for word in words)]
    if not commands:
        sys.exit(f"No command contains {' or '.join(words)}.")
    resource.setrlimit(resource.RLIMIT_AS, (_MEMORY_CAP_BYTES, _MEMORY_CAP_BYTES))
    outcomes = []
    for command in commands:
        outcome = _run(command)
        outcomes.append(outcome)
        verdict = "refused" if outcome.is_refused else "NOT REFUSED"
        print(
            f"{outcome.seconds:5.1f} s {outcome.peak_bytes / 1e6:6,.0f} MB  {verdict}: {command}",
            flush=True,
        )
    seconds = max(outcome.seconds for outcome in outcomes)
    peak_bytes = max(outcome.peak_bytes for outcome in outcomes)
    print(f"At worst {seconds:.1f} s and {peak_bytes / 1e6:,.0f} MB, of {len(outcomes)} commands.")

    # A child's peak memory counts that of its parent, so the heavy import comes last.
    from benchmarks import watching

    print(watching.hardware())
    is_within_bounds = seconds <= _MOST_SECONDS and peak_bytes <= _MOST_BYTES
    if not (is_within_bounds and all(outcome.is_refused for outcome in outcomes)):
        sys.exit(1)


if __name__ == "__main__":
    main()
