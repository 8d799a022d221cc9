import re

import pytest

from acmelite.errors import ConfigError
from acmelite.runner.monitoring import csv_logs

HEADER = "actor_steps,seconds,return,length"
KEPT = ["640,0.5,12.0,12", "1280,1.5,20.0,20", "1280,1.5,9.0,9"]
LATER = ["1920,2.5,30.0,30"]
CHECKPOINT_STEPS = 1280
NEW_ROW = "1920,3.0,31.0,31\n"


def resume(path):
    rows = csv_logs.rows_up_to(path, CHECKPOINT_STEPS)
    log = csv_logs.Log(path, csv_logs.EPISODE_COLUMNS, rows)
    log.append([(1920, 3.0, 31.0, 31)])
    log.close()
    return rows


def joined(ending):
    return lambda lines: "".join(line + ending for line in lines)


def by_line(change):
    return lambda lines: "".join(change(line) + "\n" for line in lines)


SAVED_AGAIN = {
    "plain": joined("\n"),
    "double-spaced": joined("\n\n"),
    "windows": joined("\r\n"),
    "carriage returns": joined("\r"),
    "empty cells between rows": joined("\n,,,\n"),
    "byte-order mark": lambda lines: "\ufeff" + joined("\r\n")(lines),
    "blank first line": lambda lines: "\n" + joined("\n")(lines),
    "quoted": by_line(lambda line: '"' + line.replace(",", '","') + '"'),
    "spaces": by_line(lambda line: line.replace(",", ", ")),
    "thousands": by_line(lambda line: re.sub(r"^1(\d{3})", r'"1,\1"', line)),
    "a column of notes": by_line(lambda line: line + ",caf\u00e9"),
}


@pytest.mark.parametrize("form", SAVED_AGAIN)
def test_a_resume_cuts_only_the_rows_after_the_checkpoint(tmp_path, form):
    path, save = tmp_path / "episodes.csv", SAVED_AGAIN[form]
    path.write_bytes(save([HEADER, *KEPT, *LATER]).encode())
    assert resume(path) == len(KEPT)
    before, _, after = path.read_bytes().decode().rpartition(NEW_ROW)
    assert before.rstrip(",\r\n") == save([HEADER, *KEPT]).rstrip(",\r\n")
    assert not after


@pytest.mark.parametrize("tail", ["", "\n19", "\n1920,2.5,30.0,3", "\n\0\0\0", "\n19\0\0,7\n1920,"])
def test_what_a_crash_leaves_at_the_end_is_cut(tmp_path, tail):
    path = tmp_path / "episodes.csv"
    path.write_text("\n".join([HEADER, *KEPT]) + tail)
    resume(path)
    assert path.read_text() == joined("\n")([HEADER, *KEPT]) + NEW_ROW


@pytest.mark.parametrize("text", ["", "actor_st", "\0\0"])
def test_a_log_without_a_whole_header_is_begun_again(tmp_path, text):
    path = tmp_path / "episodes.csv"
    path.write_text(text)
    resume(path)
    assert path.read_text() == f"{HEADER}\n{NEW_ROW}"


CLEAN = joined("\n")([HEADER, *KEPT, *LATER])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.replace(",", ";").encode(), "has semicolons"),
        (CLEAN.replace(",", "\t").encode(), "has tabs"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (f"My run\n{CLEAN}".encode(), "starts with 'My run'"),
        (b"length,actor_steps\n12,640\n", "were moved"),
        (b"model,score", "starts with 'model,score'"),
        (CLEAN.replace("return,length", "length,return").encode(), "Column 3 .* is not return"),
        (CLEAN.replace("1280", "1.28E+03").encode(), r"Line 3 .* '1\.28E\+03'"),
        (f"{CLEAN}Mean,,17.75,\n".encode(), "Line 6 .* 'Mean'"),
        (joined("\n")([HEADER, *LATER, *KEPT]).encode(), "Line 3 .* sorted"),
        (CLEAN.replace("12.0", "\0\0").encode(), "Line 2 .* damaged"),
    ],
)
def test_a_log_that_cannot_be_cut_safely_is_refused_and_left_alone(tmp_path, content, cause):
    path = tmp_path / "episodes.csv"
    path.write_bytes(content)
    with pytest.raises(ConfigError, match=cause):
        resume(path)
    assert path.read_bytes() == content
