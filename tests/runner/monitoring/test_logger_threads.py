import sys
import threading

import pytest

from acmelite.errors import ConfigError
from acmelite.loggers import Logger
from acmelite.runner.monitoring import events, logger_threads
from acmelite.runner.settings import RunSettings


class Waiting(Logger):
    """Its first write does not return until it is let go."""

    def __init__(self):
        self.let_go = threading.Event()
        self.ended = threading.Event()
        self.calls = []

    def write(self, actor_steps, values):
        self.let_go.wait()
        self.calls.append(actor_steps)

    def close(self):
        self.calls.append("closed")
        self.ended.set()

    def close_early(self):
        self.calls.append("closed early")
        self.ended.set()


def threads_of(logger, tmp_path, say=print):
    return logger_threads.LoggerThreads([logger], logger_threads.RunStart(tmp_path, {}, 0), say)


def test_a_logger_that_hangs_holds_nothing_up_and_is_named_at_the_end(tmp_path, monkeypatch):
    monkeypatch.setattr(logger_threads, "_CLOSING_SECONDS", 0)
    logger = Waiting()
    said = []
    with threads_of(logger, tmp_path, said.append) as threads:
        for steps in range(3):
            threads.log(events.Evaluated(steps, [1.0]))
    assert said == ["The logger Waiting has not closed, and may lack the last values."]
    logger.let_go.set()
    logger.ended.wait()
    assert logger.calls == [0, 1, 2, "closed"]


def test_a_logger_learns_that_the_run_was_cut_short(tmp_path):
    logger = Waiting()
    logger.let_go.set()
    with pytest.raises(KeyboardInterrupt), threads_of(logger, tmp_path) as threads:
        threads.log(events.Evaluated(7, [1.0]))
        raise KeyboardInterrupt
    logger.ended.wait()
    assert logger.calls == [7, "closed early"]


@pytest.mark.parametrize("name", ["wandb", "mlflow"])
def test_a_tracker_that_is_not_installed_names_its_extra(name, monkeypatch):
    monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(ConfigError, match=rf"acmelite\[{name}\]"):
        logger_threads.chosen_loggers([], RunSettings(logger=name))
    with pytest.raises(ConfigError, match=rf"acmelite\[{name}\]"):
        logger_threads.check_name(name)


def test_a_misspelled_tracker_gets_a_hint():
    with pytest.raises(ConfigError, match="Did you mean mlflow"):
        logger_threads.check_name("MLFlow")
