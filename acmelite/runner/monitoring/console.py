"""Shows a run: a progress bar on a terminal, plain lines anywhere else."""

import contextlib
import os
import sys
import time
from collections.abc import Mapping, Sequence
from typing import Any

import tqdm

from acmelite.runner.monitoring.meters import Summary
from acmelite.system import host, streams

_REPEAT_DIAGNOSIS_SECONDS = 600


def _number(value: float | None, form: str) -> str:
    return "-" if value is None else format(value, form)


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


class Display:
    def __init__(self, num_steps: int, distributed: bool) -> None:
        streams.replace_closed()
        self._num_steps, self._distributed = num_steps, distributed
        self.favours_episodes = False  # The bar has no room for every rate.
        self._bar: Any = None
        self._processes: Mapping[str, int] = {}
        self._diagnosis, self._diagnosed_at = "", 0.0

    def say(self, text: str) -> None:
        # A closed pipe or a full disk behind the output must not end a run.
        with contextlib.suppress(OSError, ValueError):
            if self._bar is None:
                print(text.strip())
            else:
                self._bar.write(text.strip(), sys.stdout)
            sys.stdout.flush()

    def close(self) -> None:
        with contextlib.suppress(OSError, ValueError):
            if self._bar is not None:
                self._bar.close()
        self._bar = None

    def processes(self, processes: Mapping[str, int]) -> None:
        for label, pid in processes.items():
            if label.startswith("actor/") and self._processes.get(label) != pid:
                where = f"process {pid}" + (" (this one)" if pid == os.getpid() else "")
                self.say(f"{label}: {where}, CPU only")
        self._processes = processes

    def traffic(self, nodes: Sequence[tuple[str, Mapping[str, int]]]) -> None:
        actors = [counts for label, counts in nodes if label.startswith("actor/")]
        raw, sent = (sum(c.get(key, 0) for c in actors) for key in ("raw_bytes", "sent_bytes"))
        published = sum(counts.get("published_bytes", 0) for _, counts in nodes)
        if raw:
            self.say(
                f"The actors sent {host.format_bytes(sent)} ({host.format_bytes(raw)} before "
                f"compression). Each host fetched up to {host.format_bytes(published)} of "
                "parameters."
            )

    def report(self, message: tuple[Any, ...]) -> None:
        """Takes what the learner node reports."""
        getattr(self, f"_on_{message[0]}")(*message[1:])

    def _on_notice(self, text: str) -> None:
        self.say(text)

    def _on_learner(self, device: str, pid: int, frames: str) -> None:
        own = " (this one)" if pid == os.getpid() else ""
        kept = "on the device" if frames == "device" else frames
        self.say(f"learner: process {pid}{own}, on {device}; replay shares its process")
        self.say(f"replay: observations are kept {kept}")

    def _on_placement(self, actors: int, lanes: int, groups: int, central: bool) -> None:
        if self._distributed:
            threads = f" of {_count(lanes, 'thread')}" if lanes > 1 else ""
            how = ", with central inference" if central else threads
            self.say(f"{_count(groups, 'group')} on {_count(actors, 'actor')}{how}.")

    def _on_evaluation(self, steps: int, returns: list[float]) -> None:
        mean, episodes = sum(returns) / len(returns), _count(len(returns), "episode")
        self.say(f"Evaluation at {steps:,} steps: mean return {mean:.2f} over {episodes}.")

    def _on_learning(self) -> None:
        self.say("The learner has taken its first step.")

    def _on_stopped(self, steps: int, run_dir: str) -> None:
        self.close()
        self.say(f"Stopped and saved at {steps:,} steps. To go on, use --run_dir={run_dir}")

    def _on_diagnosis(self, diagnosis: tuple[str, str]) -> None:
        kind, sentence = diagnosis
        is_due = time.monotonic() - self._diagnosed_at > _REPEAT_DIAGNOSIS_SECONDS
        if kind != self._diagnosis or is_due:
            self.say(sentence)
            self._diagnosis, self._diagnosed_at = kind, time.monotonic()

    def _fields(self, status: Mapping[str, Any]) -> list[str]:
        steps, rate = status["actor_steps"], status["steps_per_second"]
        seconds_left = status["seconds_left"]
        left = "-" if seconds_left is None else tqdm.tqdm.format_interval(seconds_left)
        return [
            f"{steps:,}/{self._num_steps:,} steps",
            f"{rate:,.0f} steps/s",
            f"{left} left",
            f"return {_number(status['mean_return'], '.2f')}",
            f"samples/insert {_number(status['samples_per_insert'], '.2f')}",
            f"policy lag {_number(status['policy_lag'], '.1f')}",
            f"{status['episodes_per_second']:,.1f} episodes/s",
            f"{status['learner_steps_per_second']:,.1f} learner steps/s",
        ]

    def _on_bar(self, status: Mapping[str, Any]) -> None:
        if not sys.stdout.isatty():
            return
        steps, rate, left, score, ratio, lag, episodes, learning = self._fields(status)
        ratio, lag = ratio.replace("samples/insert", "spi"), lag.removeprefix("policy ")
        with contextlib.suppress(OSError, ValueError):
            if self._bar is None:
                has_size = os.get_terminal_size(sys.stdout.fileno()).columns > 0
                size: Any = {"dynamic_ncols": True} if has_size else {"ncols": 100, "nrows": 24}
                self._bar = tqdm.tqdm(
                    total=self._num_steps,
                    file=sys.stdout,
                    **size,
                    bar_format="{percentage:3.0f}%|{bar}| {desc}",
                )
            self._bar.n = min(status["actor_steps"], self._num_steps)
            done = f"{steps.partition('/')[0]} steps"
            fields = [done, rate, left, score, ratio, lag]
            if self.favours_episodes:
                fields = [done, episodes, learning, left, score, ratio]
            self._bar.set_description_str(", ".join(fields))

    def _on_line(self, status: Mapping[str, Any]) -> None:
        if sys.stdout.isatty():
            self._on_bar(status)
        else:
            self.say(" | ".join(self._fields(status)))

    def finish(self, summary: Summary) -> None:
        self.close()
        rate = _number(summary.steps_per_second, ",.0f")
        self.say(
            f"Finished: {summary.actor_steps:,} steps at {rate} "
            f"steps/s, mean return {_number(summary.mean_return, '.2f')}, params_sha256 "
            f"{summary.params_sha256[:16]}. Stored in {summary.run_dir}."
        )
        if summary.bottleneck:
            self.say(summary.bottleneck)
