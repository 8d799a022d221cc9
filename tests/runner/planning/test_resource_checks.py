import re
import resource
import shutil

import pytest

import acmelite
from acmelite.agents.impala import IMPALABuilder, IMPALAConfig
from acmelite.errors import ConfigError
from acmelite.runner.planning import memory, resource_checks
from acmelite.system import host


def go(run_dir, replay_size, **settings):
    builder = IMPALABuilder(IMPALAConfig(samples_per_insert=2, replay_size=replay_size))
    return acmelite.run(builder, "CartPole-v1", num_steps=200, run_dir=run_dir, **settings)


def test_a_table_that_cannot_fit_is_refused_with_a_size_that_does(run_dir, monkeypatch):
    monkeypatch.setattr(host, "available_memory", lambda: 2**27)
    with pytest.raises(ConfigError, match=r"GiB for replay.* 128 MiB is available") as refusal:
        go(run_dir, 10**7)
    size = int(re.search(r"--replay_size=(\d+)", str(refusal.value))[1])
    assert size > 10_000 and go(run_dir, size).finished


def test_what_only_a_measurement_shows_is_refused_with_a_size_that_fits(run_dir, monkeypatch):
    monkeypatch.setattr(host, "available_memory", lambda: 2**27)
    monkeypatch.setattr(memory, "check", lambda *arguments, **options: None)
    with pytest.raises(ConfigError, match="GiB for replay at full size") as refusal:
        go(run_dir, 10**7)
    size = int(re.search(r"use --replay_size=(\d+)", str(refusal.value))[1])
    assert size > 10_000 and go(run_dir, size).finished


def test_the_user_can_override_the_estimate(run_dir):
    with pytest.raises(ConfigError, match="--nocheck_resources"):
        go(run_dir, 10**11)
    assert go(run_dir, 10**11, check_resources=False).finished


def test_a_disk_too_small_for_the_checkpoints_is_refused(run_dir, monkeypatch):
    usage = shutil.disk_usage(".")._replace(free=100_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(ConfigError, match=r"Checkpoints of about .* has 98 KiB free"):
        go(run_dir, 100)


def test_a_limit_that_shared_memory_would_hit_is_named():
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**30, before[1]))
    try:
        with pytest.raises(ConfigError, match=r"2\.0 GiB of shared memory.*ulimit -f"):
            resource_checks._check_shared_memory(2**31)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
