import json
import struct

import pytest

from tests.commands import read_csv, read_json

pytestmark = pytest.mark.trackers

BLOCK_BYTES = 32768
HEADER = struct.Struct("<IHB")  # A checksum, a length and a kind.
WHOLE, LAST_PART = 1, 4


def records_of(path):
    """What `wandb sync` would upload. The file is a LevelDB log, after a header of its own."""
    from wandb.proto import wandb_internal_pb2

    content = path.read_bytes()
    position = HEADER.size
    parts = b""
    while position + HEADER.size <= len(content):
        left_in_block = BLOCK_BYTES - position % BLOCK_BYTES
        if left_in_block < HEADER.size:
            position += left_in_block
            continue
        _, length, kind = HEADER.unpack_from(content, position)
        position += HEADER.size + length
        parts += content[position - length : position]
        if kind in (WHOLE, LAST_PART):
            yield wandb_internal_pb2.Record.FromString(parts)
            parts = b""


def values_of(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def test_a_resumed_run_goes_on_in_the_same_wandb_run_with_the_same_bits(
    train, resume, run_dir, hash_without_a_logger
):
    offline = {"WANDB_MODE": "offline"}
    output = train(
        "--logger=wandb", "--num_steps=600", env=offline | {"WANDB_PROJECT": "poles"}
    ).finish()
    output += resume(env=offline).finish()
    assert "failed" not in output
    summary = read_json(run_dir, "summary")
    assert summary["params_sha256"] == hash_without_a_logger

    files = sorted(run_dir.glob("wandb/offline-run-*/*.wandb"))
    records = [record for path in files for record in records_of(path)]

    def of_kind(kind):
        return [getattr(record, kind) for record in records if record.HasField(kind)]

    identities = {(run.run_id, run.project, run.display_name) for run in of_kind("run")}
    run_id = read_json(run_dir, "wandb")["id"]
    assert identities == {(run_id, "poles", "run"), (run_id, "poles", "")}  # It is named once.
    assert [each.exit_code for each in of_kind("exit")] == [0, 0]
    config = values_of(item for each in of_kind("config") for item in each.update)
    assert (config["num_steps"], config["hyperparameters"]["hidden_size"]) == (1200, 4)
    assert "code" not in config
    assert ("*", "actor_steps") in {
        (each.glob_name, each.step_metric) for each in of_kind("metric")
    }

    rows = [values_of(each.item) for each in of_kind("history")]
    last = [row for row in rows if "train/mean_return" in row][-1]
    assert last["actor_steps"] == summary["actor_steps"]
    assert last["train/mean_return"] == summary["mean_return"]
    assert {"learner/loss", "speed/steps_per_second"} <= last.keys()
    evaluated = {int(row["actor_steps"]) for row in read_csv(run_dir, "evaluations")}
    assert len(evaluated) == 4
    assert {row["actor_steps"] for row in rows if "evaluation/mean_return" in row} == evaluated


def test_without_a_key_the_run_is_refused_before_it_begins(train, run_dir):
    assert "set WANDB_MODE=offline" in train("--logger=wandb").finish(2)
    assert not run_dir.exists()
