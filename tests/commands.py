"""Real processes for tests, and the files that runs leave."""

import contextlib
import csv
import json
import os
import re
import subprocess
import sys
import time
import uuid

import psutil

PATIENCE = 300
OFFLINE = os.path.join(os.path.dirname(__file__), "offline")


def wait_until(condition, seconds=PATIENCE):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up after {seconds} s"
        time.sleep(0.01)
    return value


class Command:
    def __init__(self, arguments, output, env=None, offline=False, **options):
        self._output, self._mark = output, str(uuid.uuid4())
        with output.open("w") as file:
            self.process = subprocess.Popen(
                [OFFLINE] * offline + [sys.executable, *map(str, arguments)],
                env=os.environ | {"TEST_MARK": self._mark} | (env or {}),
                **{"stdout": file, "stderr": subprocess.STDOUT} | options,
            )

    @property
    def output(self):
        return self._output.read_text()

    def wait_for(self, pattern):
        def found():
            ended, match = self.process.poll() is not None, re.search(pattern, self.output)
            assert match or not ended, self.output
            return match

        return wait_until(found)

    def wait_for_steps(self, steps):
        def reached():
            assert self.process.poll() is None, self.output
            counts = re.findall(r"^([\d,]+)/", self.output, re.MULTILINE)
            return counts and int(counts[-1].replace(",", "")) >= steps

        wait_until(reached)

    def survivors(self):
        processes = psutil.process_iter(["environ"])
        return [p for p in processes if (p.info["environ"] or {}).get("TEST_MARK") == self._mark]

    def cpu_seconds(self):
        """How far the command's processes have come, however busy the machine is."""
        total = 0.0
        for process in self.survivors():
            with contextlib.suppress(psutil.Error):
                times = process.cpu_times()
                total += times.user + times.system
        return total

    def signal_everything(self, number):
        """As a scheduler does, and in the worst order: the launching process is the last."""
        others = [each for each in self.survivors() if each.pid != self.process.pid]
        for process in others:
            with contextlib.suppress(psutil.Error):
                process.send_signal(number)
        time.sleep(0.5)
        self.process.send_signal(number)

    def finish(self, code=0, seconds=PATIENCE):
        """Waits for the end, checks the exit code and that no process is left."""
        self.process.wait(seconds)
        assert self.process.returncode == code, self.output
        wait_until(lambda: not self.survivors(), 10)
        return self.output

    def kill(self):
        for process in self.survivors():
            with contextlib.suppress(psutil.Error):
                process.kill()
        self.process.wait()


def read_json(run_dir, name):
    return json.loads((run_dir / f"{name}.json").read_text())


def read_csv(run_dir, name):
    with (run_dir / f"{name}.csv").open() as file:
        return list(csv.DictReader(file))


def result(run_dir):
    """Everything that one seed must decide."""
    summary = read_json(run_dir, "summary")
    keys = "params_sha256", "actor_steps", "learner_steps", "mean_return", "reproducible"
    episodes = [row | {"seconds": None} for row in read_csv(run_dir, "episodes")]
    return {key: summary[key] for key in keys} | {"episodes": episodes}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
