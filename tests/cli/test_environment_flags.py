"""--env_kwargs and --info_keys, from the command to the logs and to evaluation."""

import json

import pytest

import acmelite
from acmelite import environments
from acmelite.cli import agent_choice, axes, evaluate, resume, sweep, train
from acmelite.errors import ConfigError
from tests.commands import read_csv, read_json
from tests.doors import Doors
from tests.runner.test_action_masks import builder_of

DOORS = "tests.doors:Doors-v0"
SMALL = f"--env_name={DOORS}", "--num_groups=1", "--hidden_size=8", "--num_steps=600"


def lists_of(**texts):
    return axes.of(train.flags_of(agent_choice.find("ppo")), texts)


@pytest.mark.parametrize("form", ["{}", "[{}]"])
def test_a_sweep_varies_whole_objects_and_gives_every_run_all_the_keys(form):
    objects = '{"m": [1, 2], "g": 9}, {"g":9,"m":[1,2]}, {"g": 10}'
    lists = lists_of(env_kwargs=form.format(objects), info_keys="a, b")
    assert lists["env_kwargs"] == ['{"g": 9, "m": [1, 2]}', '{"g": 10}']
    assert lists["info_keys"] == ["a,b"]


def test_folders_are_named_by_the_arguments_and_stay_short_and_distinct():
    def label(**arguments):
        return axes.label("env_kwargs", json.dumps(arguments))

    assert (label(g=9.5, map="8x8"), label()) == ("g=9.5+map=8x8", "none")
    odd = [label(path="../a"), label(path="..\\a"), label(a="x" * 300), label(a="x" * 301)]
    assert len(set(odd)) == 4 and all(len(each) < 70 and "/" not in each for each in odd)


def test_arguments_for_a_factory_are_refused(run_dir):
    factory = environments.from_gymnasium(Doors)
    with pytest.raises(ConfigError, match="given by its name"):
        acmelite.run(builder_of("ppo"), factory, env_kwargs={"pay": 2}, run_dir=run_dir)


def mean(rows, column):
    return sum(float(row[column]) for row in rows) / len(rows)


@pytest.mark.slow
def test_arguments_and_infos_last_through_a_resume_and_reach_every_log(run_dir, capsys):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    options = {"env_kwargs": {"length": 2, "pay": 3}, "eval_steps": 300, "run_dir": run_dir}
    keys = ["hits", "is_success", "is_sucess"]
    acmelite.run(builder_of("ppo"), DOORS, num_steps=300, info_keys=keys, **options)
    assert "for is_sucess in its info. These keys have one: hits," in capsys.readouterr().out
    with pytest.raises(ConfigError, match=r"env_kwargs: was .*pay.*, now 'absent'"):
        acmelite.run(builder_of("ppo"), DOORS, num_steps=600, run_dir=run_dir)
    resume.main([str(run_dir), "--num_steps=600", "--run_distributed", "--num_actors=1"])

    episodes, evaluations = read_csv(run_dir, "episodes"), read_csv(run_dir, "evaluations")
    for row in episodes + evaluations:
        assert (row["length"], row["is_sucess"]) == ("2", "")
        assert float(row["return"]) == 3 * int(row["hits"])
        assert int(row["is_success"]) == (row["hits"] == "2")
    board = EventAccumulator(str(run_dir / "tensorboard")).Reload()
    for tag, rows in (("train", episodes[-100:]), ("evaluation", evaluations[-10:])):
        logged = board.Scalars(f"{tag}/info/is_success")[-1].value
        assert 0 < logged == pytest.approx(mean(rows, "is_success"))

    capsys.readouterr()
    evaluate.main([str(run_dir), "--info_keys=hits", '--env_kwargs={"pay": 5}', "--json"])
    result = json.loads(capsys.readouterr().out)
    assert result["returns"] == [5 * hits for hits in result["info"]["hits"]]
    assert result["info_means"] == {"hits": pytest.approx(result["mean_return"] / 5)}
    assert result["protocol"]["env_kwargs"] == '{"length": 2, "pay": 5}'
    with pytest.warns(UserWarning, match="is_sucess"):
        assert list(acmelite.evaluate(run_dir, episodes=1).info) == keys

    plain = options | {"run_dir": run_dir.with_name("plain")}
    summary = acmelite.run(builder_of("ppo"), DOORS, num_steps=600, **plain)
    assert summary.params_sha256 == read_json(run_dir, "summary")["params_sha256"]


@pytest.mark.slow
def test_a_sweep_has_a_folder_for_each_set_of_arguments(tmp_path):
    def start(objects, *flags):
        sweep.main(
            agent_choice.find("ppo"), [f"--run_dir={tmp_path}", f"--env_kwargs={objects}", *flags]
        )

    with pytest.raises(ConfigError, match=r"no argument 'lenght'.* No run was started"):
        start('{"length": 2},{"lenght": 3}', *SMALL)
    assert not list(tmp_path.iterdir())
    start('{"length": 2},{"length": 3}', "--info_keys=hits,is_success", *SMALL)
    for length in "23":
        (folder,) = tmp_path.glob(f"env_kwargs=length={length}/*/seed0")
        first = read_csv(folder, "episodes")[0]
        assert first["length"] == length and first["hits"] and first["is_success"]
