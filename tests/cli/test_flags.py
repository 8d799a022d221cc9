import pytest

from acmelite.agents import impala
from acmelite.cli import evaluate, train
from acmelite.errors import ConfigError

CLEAN = "--num_steps=500\n--nojit\n--run_dir=my runs/a\n"
SETTINGS = {"num_steps": 500, "jit": False, "run_dir": "my runs/a"}


def settings_of(*flags):
    return train.read(impala, ["--env_name=CartPole-v1", *flags]).settings


@pytest.mark.parametrize(
    ("flags", "settings"),
    [
        (["--num_steps=1M"], {"num_steps": 1_000_000}),
        (["--num_steps=10k"], {"num_steps": 10_000}),
        (["--num_steps", "2.5m"], {"num_steps": 2_500_000}),
        (["--num_steps=1e30"], {"num_steps": 10**30}),
        (["--num-steps=1000"], {"num_steps": 1000}),
        (["--run-distributed", "--no-jit"], {"run_distributed": True, "jit": False}),
        (["--nojit", "--jit"], {"jit": True}),
        (["--jit", "--jit=false"], {"jit": False}),
        (["--run-dir", "a-b", "--log_seconds=1k"], {"run_dir": "a-b", "log_seconds": 1000.0}),
        (["--run_dir=10k"], {"run_dir": "10k"}),
    ],
)
def test_usual_spellings_are_read(flags, settings):
    assert settings_of(*flags) == settings


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--num_steps=1,000,000", "has a comma"),
        ("--learning_rate=3m", "must be a number"),
        ("--batch_size=1.0005k", "must be a whole number"),
        ("--learning-rat=1", "Did you mean --learning_rate"),
        ("--nojit=true", "does not take an argument"),
        ("--flagfile", "needs the name of a file"),
        ("--flagfile=absent.txt", "Cannot read the flag file absent.txt: No such file"),
    ],
)
def test_a_flag_that_cannot_be_read_gets_its_cause(flag, cause):
    with pytest.raises(ConfigError, match=cause):
        settings_of(flag)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("=", " "),
        CLEAN.replace("=", "\t"),
        CLEAN.replace("=", " = "),
        CLEAN.replace("=", "\n"),
        CLEAN.replace("\n", " "),
        CLEAN.replace("\n", " \\\n  "),
        CLEAN.replace("\n", "  # Why.\n\n  # --seed=1\n// --seed=2\n"),
        CLEAN.replace("my runs/a", '"my runs/a"').replace("--nojit", "'--jit false'"),
    ],
)
def test_a_flag_file_means_the_same_however_it_was_typed_or_saved(text, tmp_path):
    path = tmp_path / "flags.txt"
    path.write_bytes(text.encode())
    assert settings_of("--flagfile", str(path)) == SETTINGS


def test_later_flags_win_also_across_files_that_name_each_other(tmp_path):
    outer, inner = tmp_path / "outer.txt", tmp_path / "inner.txt"
    outer.write_text(f"--seed=1\n--flagfile {inner}\n--num_steps=3\n--eval_steps=3")
    inner.write_text(f"--seed=2\n--num_steps=2\n--flagfile={outer}")
    settings = settings_of("--seed=0", f"--flagfile={outer}", "--eval_steps=4")
    assert settings == {"seed": 2, "num_steps": 3, "eval_steps": 4}


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_a_flag_file_that_is_not_utf_8_gets_one_sentence(encoding, tmp_path):
    path = tmp_path / "flags.txt"
    path.write_text("--run_dir=caf\u00e9", encoding)
    with pytest.raises(ConfigError, match=r"flags\.txt is not UTF-8 text: save it as UTF-8\.$"):
        settings_of(f"--flagfile={path}")


def test_too_many_episodes_are_refused_before_the_run_is_read():
    with pytest.raises(ConfigError, match=r"episodes=1000000000 .* 1,?000,?000 or less"):
        evaluate.main(["absent", "--episodes=1e9"])
