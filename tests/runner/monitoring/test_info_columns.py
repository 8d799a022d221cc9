import contextlib

import pytest

from acmelite.runner.monitoring import csv_logs
from tests.commands import read_csv


def add_row(folder, step, keys, info):
    """Opens the log as a resumed run does."""
    path = folder / csv_logs.EPISODES
    rows = csv_logs.rows_up_to(path, step)
    with contextlib.closing(csv_logs.Log(path, csv_logs.EPISODE_COLUMNS, rows, keys)) as log:
        log.append([(step, 0.5, 1.0, 4)], [info])


@pytest.mark.parametrize(
    ("value", "cell"),
    [
        (True, "1"),
        (-2.5, "-2.5"),
        ('fell, "hard"; twice\r\nété\0', 'fell, "hard"; twice été'),
        (" =1+1", "'=1+1"),
        ("x" * 200_000, "x" * 1000),
    ],
    ids=range(5),
)
def test_a_value_stays_in_its_cell_and_text_stays_text(value, cell, tmp_path):
    for step in (1, 2):
        add_row(tmp_path, step, ["end", "absent"], {"end": value})
    rows = read_csv(tmp_path, "episodes")
    assert [(row["end"], row["absent"]) for row in rows] == [(cell, "")] * 2


def test_a_key_takes_no_other_columns_title_and_is_no_formula(tmp_path):
    for step in (1, 2):
        add_row(tmp_path, step, ["length", '@a"b'], {"length": 9, '@a"b': 8})
    last = read_csv(tmp_path, "episodes")[-1]
    assert list(last.items())[3:] == [("length", "4"), ("info.length", "9"), ("'@a\"b", "8")]


def test_keys_may_change_at_a_resume_also_after_a_spreadsheet_has_saved_the_log(tmp_path):
    saved = "\ufeffactor_steps,seconds,return,length,a,my notes\r\n1,0.5,1,4,7,good\r\n"
    path = tmp_path / csv_logs.EPISODES
    path.write_bytes(saved.encode())
    add_row(tmp_path, 2, ["b", "a"], {"a": 1, "b": 2})
    add_row(tmp_path, 3, ["b"], {"a": 3, "b": 4})
    expected = saved.replace("notes", "notes,b") + "2,0.5,1.0,4,1,,2\n3,0.5,1.0,4,,,4\n"
    assert path.read_bytes().decode() == expected
