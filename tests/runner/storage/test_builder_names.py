"""A name that is read from a run directory is data."""

import sys

import pytest

from acmelite.errors import ConfigError
from acmelite.runner.storage import builder_names
from tests import projects


@pytest.fixture
def project(tmp_path, monkeypatch):
    yield from projects.project(tmp_path / "project", monkeypatch)


@pytest.fixture
def run_dir(project):
    """A run that holds a module, which leaves a mark if it is imported."""
    folder = project / "sweep/run"
    folder.mkdir(parents=True)
    for place in (folder, folder.parent):
        (place / "stowaway.py").write_text(f"open({str(project / 'called')!r}, 'w').close()")
    (folder.parent / "sweep.json").write_text("{}")
    return folder


def from_run(name, run_dir, folder=None, environment="CartPole-v1"):
    return builder_names.from_run(name, folder and str(folder), run_dir, environment)


@pytest.mark.parametrize(
    ("name", "kind"),
    [("Soft", "Soft"), *[(name, "PPOBuilder") for name in ("instance", "make", "annotated")]],
)
def test_what_is_known_to_be_a_builder_is_made(name, kind, run_dir):
    assert type(from_run(f"mine:{name}", run_dir).builder).__name__ == kind


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("os:getcwd", "Python's own"),
        ("mine:os.getcwd", "has no 'os.getcwd'"),
        ("mine:opaque", "not known to be a builder"),
        ("mine:SoftConfig", "not known to be a builder"),
        ("acmelite.__main__:main", "not the name of a module"),
        ("sweep/run/stowaway.py:Name", "not the name of a module"),
        ("sweep.run.stowaway:Name", "lies inside"),
        ("sweep.stowaway:Name", "lies inside"),
        ("stowaway:Name", "cannot be found"),
    ],
)
def test_nothing_else_is_called(name, message, project, run_dir):
    with pytest.raises(ConfigError, match=message):
        from_run(name, run_dir, folder=run_dir)
    assert not (project / "called").exists()
    assert str(run_dir) not in sys.path


def test_the_runs_own_files_are_not_imported_even_from_inside_it(project, run_dir, monkeypatch):
    monkeypatch.chdir(run_dir)
    with pytest.raises(ConfigError, match="cannot be found"):
        from_run("stowaway:Name", run_dir)
    assert str(run_dir) not in sys.path
    sys.path.insert(0, str(run_dir))  # As `python -m acmelite` does.
    with pytest.raises(ConfigError, match="lies inside"):
        from_run("stowaway:Name", run_dir)
    assert not (project / "called").exists()


def test_the_environments_module_does_not_come_from_the_run_either(run_dir):
    with pytest.raises(ConfigError, match="lies inside"):
        from_run("mine:Soft", run_dir, environment="sweep.run.stowaway:Maze-v0")


def test_the_recorded_folder_counts_only_below_the_working_directory(project, run_dir, monkeypatch):
    (project / "beside").mkdir()
    monkeypatch.chdir(project / "beside")
    with pytest.raises(ConfigError, match=f"module's folder, which was {project}"):
        from_run("mine:Soft", run_dir, folder=project)
    monkeypatch.chdir(project.parent)
    assert from_run("mine:Soft", run_dir, folder=project).folder == project


def test_a_function_that_the_user_names_is_called(project):
    assert builder_names.from_user("mine:opaque").builder.name == "ppo"
    assert (project / "called").exists()
