import pytest

from acmelite.errors import ConfigError
from acmelite.runner.storage import run_directory
from tests.commands import contents

OWN_FILES = [
    ("evaluations.csv", "model,score\nmine,1\n"),
    ("episodes.csv", "title,season\n"),
    ("progress.csv", ""),
    ("summary.json", "{}"),
    ("nodes.json", '{"gpu-01": "10.0.0.1"}'),
    ("nodes.json", "[1, 2]"),
    ("config.json", '{"format_version": 1, "mine": true}'),
]


def open_run(path):
    with run_directory.claimed(path):
        return run_directory.resumable(path, {}, False, print)


@pytest.mark.parametrize("was_claimed_before", [False, True])
@pytest.mark.parametrize(("name", "text"), OWN_FILES)
def test_a_folder_with_a_users_own_file_is_refused_unchanged(
    tmp_path, name, text, was_claimed_before
):
    if was_claimed_before:
        open_run(tmp_path)
    (tmp_path / name).write_text(text)
    before = contents(tmp_path)
    with pytest.raises(ConfigError, match=f"{name} .*nothing is overwritten"):
        open_run(tmp_path)
    assert contents(tmp_path) == before


def test_what_a_run_leaves_when_it_is_killed_at_its_start_is_no_obstacle(tmp_path):
    (tmp_path / ".lock").touch()
    (tmp_path / "nodes.json").write_text('{"learner": 123}')
    config = '{"format_version": 2, "agent": "dqn", "hyperparameters": {}}'
    (tmp_path / "config.json").write_text(config)
    (tmp_path / "notes.txt").write_text("Mine.")
    assert open_run(tmp_path) == (None, [])
    assert {path.name for path in tmp_path.iterdir()} == {".lock", "config.json", "notes.txt"}
