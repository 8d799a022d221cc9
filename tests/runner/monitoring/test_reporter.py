import time
import types

import numpy as np

from acmelite import launch
from acmelite.builder import Rollout
from acmelite.runner.monitoring.bottleneck import Setup
from acmelite.runner.monitoring.console import Display
from acmelite.runner.monitoring.meters import Meter, Progress
from acmelite.runner.monitoring.reporter import Reporter
from acmelite.runner.settings import RunSettings


def test_the_time_left_leaves_the_warm_up_out(tmp_path, monkeypatch, capsys):
    clock = types.SimpleNamespace(seconds=0.0)
    monkeypatch.setattr(time, "perf_counter", lambda: clock.seconds)
    settings = RunSettings(num_steps=61_200)
    monkeypatch.setattr(launch, "report", Display(settings.num_steps, distributed=False).show)
    trainer = types.SimpleNamespace(
        meter=Meter(),
        progress=Progress(),
        rollout=Rollout(num_groups=1),
        pipeline=types.SimpleNamespace(metrics={}),
    )
    reporter = Reporter(
        trainer, settings, Setup(False, "reproducible", 1, 1, 1, True), tmp_path, {}
    )
    reporter.open_logs()

    def unroll(steps, seconds):
        clock.seconds += seconds
        trainer.progress.actor_steps += steps
        trainer.meter.add("steps", steps)
        trainer.meter.add("learner_steps", 1)
        reporter.record(0, [np.zeros(0), np.zeros(0), ()])
        clock.seconds += 1e-6
        reporter.update()
        return capsys.readouterr().out

    assert "| 10 steps/s | - left |" in unroll(100, seconds=10)
    unroll(100, seconds=10)
    assert "| 100 steps/s | 10:00 left |" in unroll(1000, seconds=10)
    reporter.close()
