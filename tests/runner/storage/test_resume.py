import functools
import json
import shutil
from pathlib import Path

import pytest

import acmelite
from acmelite import adders, environments
from acmelite.agents.impala import IMPALABuilder, IMPALAConfig
from acmelite.errors import ConfigError
from acmelite.runner.actors import journal
from acmelite.runner.storage import checkpoints
from tests import exhaustive, toys
from tests.commands import contents, read_csv, result
from tests.probes import Probe, ratio_table

PRIORITISED = Probe(functools.partial(ratio_table, 3, 6, 8, size=40), adders.Sequences(6, 3))
STORED = Path(__file__).parent / "stored_runs"


def go(run_dir, steps, environment="CartPole-v1", builder=PRIORITISED, **settings):
    return acmelite.run(builder, environment, num_steps=steps, run_dir=run_dir, **settings)


def reseeded_pong():
    game = environments.make("Pong", environments.AtariProtocol(max_episode_frames=60))
    game.reseed_period = 40
    return game


@pytest.mark.slow
@pytest.mark.parametrize(
    "make",
    [
        lambda: "CartPole-v1",
        lambda: environments.from_gymnasium(toys.Saving),
        lambda: environments.from_dm_env(toys.Guess),
        reseeded_pong,
    ],
    ids=["replayed", "saved state", "dm_env", "atari across reseeds"],
)
def test_a_run_extended_twice_equals_a_longer_one(make, tmp_path):
    go(tmp_path / "whole", 300, make())
    for steps in (70, 205, 300):
        go(tmp_path / "parts", steps, make())
    assert result(tmp_path / "parts") == result(tmp_path / "whole")
    assert result(tmp_path / "parts")["reproducible"]


@pytest.mark.slow
def test_every_checkpoint_resumes_to_the_same_end_without_repeating_a_row(tmp_path):
    go(tmp_path / "whole", 120, checkpoint_seconds=1e-9, keep_checkpoints=999)
    stored = checkpoints.stored(tmp_path / "whole")
    for keep in range(len(stored) // 2, len(stored) // 2 + 5):  # Within and between unrolls.
        copy = shutil.copytree(tmp_path / "whole", tmp_path / str(keep))
        for path in checkpoints.stored(copy)[keep:]:
            shutil.rmtree(path)
        with (copy / "episodes.csv").open("a") as log:
            log.write("999,1.")  # Torn by a kill.
        go(copy, 120)
        assert result(copy) == result(tmp_path / "whole")
        seconds = [float(row["seconds"]) for row in read_csv(copy, "episodes")]
        assert seconds == sorted(seconds)


def test_a_finished_run_stays_as_it_is(run_dir):
    first, before = go(run_dir, 100), contents(run_dir / "checkpoints")
    again = go(run_dir, 100)
    assert (again.params_sha256, again.actor_steps) == (first.params_sha256, first.actor_steps)
    assert contents(run_dir / "checkpoints") == before


def test_only_the_last_few_checkpoints_are_kept(run_dir):
    for steps in (30, 60):
        go(run_dir, steps, checkpoint_seconds=1e-9)
    assert len(list((run_dir / "checkpoints").iterdir())) == 3


def test_an_environment_that_cannot_be_restored_starts_new_episodes(run_dir, capsys):
    environment = environments.from_gymnasium(toys.Unseeded)
    go(run_dir, 100, environment)
    summary = go(run_dir, 200, environment)
    assert summary.finished and not summary.reproducible
    assert "came out differently from its seed and actions" in capsys.readouterr().out


def test_a_journal_is_bounded_and_says_when_it_was_cut(run_dir, monkeypatch):
    monkeypatch.setattr(journal, "LONGEST_REPLAY_TICKS", 10)
    go(run_dir, 100, environments.from_dm_env(toys.Guess))
    summary = go(run_dir, 200, environments.from_dm_env(toys.Guess))
    assert "last seeded reset is over" in summary.not_reproducible_because[0]


@pytest.mark.slow
@pytest.mark.parametrize("distributed", [False, True])
def test_without_its_replay_contents_a_run_refills_the_table(distributed, run_dir):
    before = go(run_dir, 200, checkpoint_replay="never")
    after = go(run_dir, 400, run_distributed=distributed)
    assert after.learner_steps == pytest.approx(2 * before.learner_steps, rel=0.2)
    assert after.not_reproducible_because == [
        "The checkpoint was saved without the replay contents"
    ]


def test_a_free_run_resumes(run_dir):
    before, after = (go(run_dir, steps, schedule="free") for steps in (200, 400))
    assert after.learner_steps > 1.7 * before.learner_steps


def impala(**config):
    return IMPALABuilder(IMPALAConfig(**config))


@pytest.mark.slow
def test_changed_settings_are_refused_with_the_difference_unless_asked_for(run_dir):
    go(run_dir, 300, builder=impala())
    before, changed = contents(run_dir), impala(learning_rate=0.5, group_size=4)
    with pytest.raises(ConfigError, match=r"group_size: was 8, now 4\n.*rate: was 0.001, now 0.5"):
        go(run_dir, 600, builder=changed)
    with pytest.raises(ConfigError, match=r"name: was 'CartPole-v1', now 'Acrobot-v1'"):
        go(run_dir, 600, "Acrobot-v1", impala())
    with pytest.raises(ConfigError, match="seed: was 0, now 1"):
        go(run_dir, 600, builder=impala(), seed=1)
    with pytest.raises(ConfigError, match="stored learner does not fit"):
        go(run_dir, 600, builder=impala(lstm_size=4), allow_changes=True)
    assert contents(run_dir) == before
    summary = go(run_dir, 900, builder=changed, allow_changes=True)
    assert summary.finished and not summary.reproducible
    assert go(run_dir, 1200, builder=changed).learner_steps > summary.learner_steps


def truncate(folder):
    path = folder / "learner.safetensors"
    path.write_bytes(path.read_bytes()[:-1])


def flip_a_bit(folder):
    path = folder / "replay-000001.safetensors"
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def edit_manifest(folder, **changes):
    path = folder / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.slow
@pytest.mark.parametrize(
    "damage",
    [
        exhaustive.case(truncate),
        flip_a_bit,
        exhaustive.case(lambda folder: (folder / "run.safetensors").unlink()),
        lambda folder: (folder / "manifest.json").write_bytes(b'{"format_ver\xff'),
        functools.partial(edit_manifest, actor_steps=1),
    ],
)
def test_a_damaged_checkpoint_is_named_and_kept_and_the_one_before_is_used(
    damage, tmp_path, capsys
):
    go(tmp_path / "whole", 150)
    for steps in (50, 100):
        go(tmp_path / "hurt", steps)
    *_, good, bad = checkpoints.stored(tmp_path / "hurt")
    damage(bad)
    before = contents(bad)
    go(tmp_path / "hurt", 150, checkpoint_seconds=1e-9)
    output = capsys.readouterr().out
    assert f"{bad} is damaged" in output and f"{good} is used" in output
    assert contents(bad) == before and result(tmp_path / "hurt") == result(tmp_path / "whole")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (truncate, "No whole checkpoint is left"),
        (functools.partial(edit_manifest, format_version=99), "version 99.* Upgrade acmelite"),
        (shutil.rmtree, "no checkpoint to go on from"),
    ],
)
def test_a_run_that_cannot_be_opened_is_refused_and_left_alone(damage, message, run_dir):
    go(run_dir, 50)
    for folder in checkpoints.stored(run_dir):
        damage(folder)
    before = contents(run_dir)
    with pytest.raises(ConfigError, match=message):
        go(run_dir, 100)
    assert contents(run_dir) == before


def test_a_folder_with_somebody_elses_config_is_left_alone(tmp_path):
    (tmp_path / "config.json").write_text('{"mine": true}')
    with pytest.raises(ConfigError, match="nothing is overwritten"):
        go(tmp_path, 50)
    assert (tmp_path / "config.json").read_text() == '{"mine": true}'


def test_a_log_saved_by_a_spreadsheet_goes_on_or_is_refused(run_dir):
    go(run_dir, 200)
    log = run_dir / "episodes.csv"
    text = log.read_text()
    log.write_text(text.replace(",", ";"))
    with pytest.raises(ConfigError, match="has semicolons"):
        go(run_dir, 400)
    log.write_bytes(text.strip().replace("\n", "\r\n").encode("utf-8-sig"))
    assert go(run_dir, 400).episodes == len(log.read_text().splitlines()) - 1


@pytest.mark.slow
def test_a_stored_run_of_a_recurrent_impala_with_replay_opens_and_resumes(run_dir):
    """Unlike those in tests/releases, it was begun with other defaults than today's."""
    shutil.copytree(STORED / "format-1", run_dir)
    before = result(run_dir)
    config = {"lstm_size": 4, "samples_per_insert": 2, "num_groups": 2, "group_size": 2}
    builder = impala(**config, batch_size=2, replay_size=8, hidden_size=8)
    assert acmelite.load_policy(run_dir)([0.0, 0.0, 0.0, 0.0]) in (0, 1)
    assert go(run_dir, 1, builder=builder).params_sha256 == before["params_sha256"]
    after = go(run_dir, 2 * before["actor_steps"], builder=builder)
    assert after.learner_steps > 1.8 * before["learner_steps"]
    assert result(run_dir)["episodes"][: len(before["episodes"])] == before["episodes"]
    assert not any("replay" in cause.lower() for cause in after.not_reproducible_because)
    assert not any("does not fit" in cause for cause in after.not_reproducible_because)
