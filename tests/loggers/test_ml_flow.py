import shutil
from pathlib import Path

import pytest

from acmelite.errors import ConfigError
from acmelite.loggers import MLflow
from tests.commands import read_csv, read_json
from tests.test_docs import code_of

pytestmark = pytest.mark.trackers


def history(client, run, name):
    return [(each.step, each.value) for each in client.get_metric_history(run.info.run_id, name)]


def runs_of(client, experiment):
    return client.search_runs([client.get_experiment_by_name(experiment).experiment_id])


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    uri = f"sqlite:///{tmp_path_factory.mktemp('store') / 'mlflow.db'}"
    MLflow(uri)
    return uri


@pytest.fixture
def started(store, tmp_path):
    """Makes a logger whose experiment is this test's own, and starts it."""

    def start(config=None, uri=store):
        logger = MLflow(uri, experiment=tmp_path.name, tags={"team": "blue"})
        logger.start(tmp_path, config or {}, 0)
        return logger

    return start


@pytest.fixture
def client(store):
    import mlflow

    return mlflow.MlflowClient(store)


def test_a_run_resumed_from_another_folder_goes_on_in_the_same_mlflow_run_with_the_same_bits(
    train, resume, run_dir, tmp_path, store, hash_without_a_logger
):
    import mlflow

    shutil.copy(store.removeprefix("sqlite:///"), tmp_path)  # A new one would take seconds.
    output = train("--logger=mlflow", "--num_steps=600").finish()
    output += resume().finish()
    assert "failed" not in output
    assert not (run_dir / "mlflow.db").exists()
    summary = read_json(run_dir, "summary")
    assert summary["params_sha256"] == hash_without_a_logger

    client = mlflow.MlflowClient(f"sqlite:///{tmp_path / 'mlflow.db'}")
    (run,) = runs_of(client, "acmelite")
    assert (run.info.run_name, run.info.status) == ("run", "FINISHED")
    assert run.data.params["hyperparameters.hidden_size"] == "4"
    assert (run.data.params["num_steps"], run.data.tags["resumed.num_steps"]) == ("600", "1200")
    last = max(history(client, run, "train/mean_return"))
    assert last == (summary["actor_steps"], summary["mean_return"])
    evaluated = {int(row["actor_steps"]) for row in read_csv(run_dir, "evaluations")}
    assert len(evaluated) == 4
    assert {step for step, _ in history(client, run, "evaluation/mean_return")} == evaluated
    assert {"learner/loss", "speed/steps_per_second"} <= run.data.metrics.keys()


def test_names_and_values_that_mlflow_would_refuse_are_logged(started, client, tmp_path):
    logger = started({"environment": {"größe (m)": "x" * 7000}})
    logger.write(5, {"info/../a=b": 1.0, "learner/loss": float("nan"), "learner/x": float("inf")})
    logger.close_early()
    (run,) = runs_of(client, tmp_path.name)
    assert run.data.metrics.keys() == {"info/_/a_b", "learner/loss", "learner/x"}
    assert run.data.params == {"environment.größe _m_": "x" * 6000}
    assert (run.info.status, run.data.tags["team"]) == ("KILLED", "blue")


def test_values_that_come_while_the_server_is_away_are_sent_later(
    started, client, tmp_path, monkeypatch
):
    import mlflow

    def away(*arguments, **keywords):
        raise mlflow.MlflowException("API request failed")  # As after a refused connection.

    logger = started()
    with monkeypatch.context() as outage:
        outage.setattr(mlflow.MlflowClient, "log_batch", away)
        logger.write(1, {"x": 10.0})
    logger.write(2, {"x": 20.0})
    (run,) = runs_of(client, tmp_path.name)
    assert sorted(history(client, run, "x")) == [(1, 10.0), (2, 20.0)]


def test_a_deleted_mlflow_run_is_replaced(started, client, tmp_path):
    started().close()
    deleted = read_json(tmp_path, "mlflow")["id"]
    client.delete_run(deleted)
    started().close()
    (run,) = runs_of(client, tmp_path.name)
    assert run.info.run_id == read_json(tmp_path, "mlflow")["id"] != deleted


def test_a_run_does_not_move_to_another_store_in_silence(started, store, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    started().close()
    with pytest.raises(ConfigError, match=f"has logged to {store}"):
        started(uri=(tmp_path / "other").as_uri())


def test_a_new_database_appears_only_once_it_is_whole(tmp_path, monkeypatch):
    import mlflow

    def stopped_while_making_tables(uri):
        Path(uri.removeprefix("sqlite:///")).write_text("Half of the tables")
        assert not (tmp_path / "mlflow.db").exists()
        raise KeyboardInterrupt

    monkeypatch.setattr(mlflow, "MlflowClient", stopped_while_making_tables)
    with pytest.raises(KeyboardInterrupt):
        MLflow(f"sqlite:///{tmp_path / 'mlflow.db'}")
    assert not list(tmp_path.iterdir())


def test_a_wrong_uri_is_refused_before_the_run():
    with pytest.raises(ConfigError, match="Set MLFLOW_TRACKING_URI"):
        MLflow("htp://localhost")


def test_the_page_on_trackers_logs_to_both(command, store, tmp_path):
    import mlflow

    shutil.copy(store.removeprefix("sqlite:///"), tmp_path)
    assert "failed" not in command("-c", code_of("docs/trackers.md"), cwd=tmp_path).finish()
    (run_dir,) = (tmp_path / "runs").iterdir()
    assert read_json(run_dir, "wandb")["project"] == "poles"
    (run,) = runs_of(mlflow.MlflowClient(f"sqlite:///{tmp_path / 'mlflow.db'}"), "poles")
    assert run.data.metrics["train/mean_return"] == read_json(run_dir, "summary")["mean_return"]
