"""The logger of `--logger=mlflow`."""

import contextlib
import http
import os
import re
import tempfile
import time
import urllib.parse
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from acmelite.errors import ConfigError
from acmelite.loggers import trackers
from acmelite.loggers.base import Logger
from acmelite.system import extras

if TYPE_CHECKING:
    from mlflow.entities import Metric, Run

_RECORD = "mlflow.json"
_SQLITE = "sqlite:///"
_MOST_METRICS_PER_CALL = 1000
_LONGEST_NAME = 240
_LONGEST_VALUE = 6000


def _valid_name(name: str) -> str:
    """MLflow takes few signs in a name, and none that would make it an odd path."""
    parts = [re.sub(r"[^\w.\- ]|^\.+|^$", "_", part) for part in name.split("/")]
    return "/".join(parts)[:_LONGEST_NAME]


def _database(uri: str) -> Path | None:
    """The file of a store that is one."""
    if not uri.startswith(_SQLITE):
        return None
    return Path(urllib.parse.unquote(uri.removeprefix(_SQLITE).partition("?")[0]))


def _recorded(uri: str) -> str:
    """With a whole path, and without credentials."""
    if uri.startswith(_SQLITE):
        return _SQLITE + os.path.abspath(uri.removeprefix(_SQLITE))
    parts = urllib.parse.urlsplit(uri)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


class MLflow(Logger):
    """Logs to an MLflow run, and to the same one after a resume. It needs the `mlflow` extra.

    Without arguments it follows `MLFLOW_TRACKING_URI` and `MLFLOW_EXPERIMENT_NAME`. Without those,
    it logs to the experiment `acmelite` in `mlflow.db` in the working folder.
    """

    def __init__(
        self,
        tracking_uri: str | None = None,
        experiment: str | None = None,
        tags: Mapping[str, str] | None = None,
    ) -> None:
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
        self._mlflow = extras.load("mlflow", "Logging to MLflow", "mlflow")
        self._uri = tracking_uri or self._mlflow.get_tracking_uri()
        self._is_store_chosen = bool(tracking_uri) or self._mlflow.is_tracking_uri_set()
        self._experiment = experiment or os.environ.get("MLFLOW_EXPERIMENT_NAME")
        self._tags = dict(tags or {})
        self._unsent: list[Metric] = []
        if self._is_store_chosen:
            self._open_store()  # This calls no server, and refuses a wrong URI before the run.

    def _make_database(self, path: Path) -> None:
        """Under another name, until it is whole.

        MLflow takes seconds to make its tables. It fails if a second run opens the file in that
        time, and a run that is stopped would leave a file that it cannot read.
        """
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=f".{path.name}.", dir=path.parent) as folder:
            draft = Path(folder, path.name)
            self._mlflow.MlflowClient(_SQLITE + urllib.parse.quote(str(draft)))
            with contextlib.suppress(OSError):  # As when another run was quicker.
                os.link(draft, path)

    def _open_store(self) -> None:
        try:
            database = _database(self._uri)
            if database and not database.exists():
                self._make_database(database)
            self._client = self._mlflow.MlflowClient(self._uri)
        except Exception as error:  # Each kind of store has errors of its own.
            raise ConfigError(
                f"MLflow cannot use its tracking store: {error}\nSet MLFLOW_TRACKING_URI to a "
                "server's address, or to a file as in sqlite:///mlflow.db."
            ) from error

    def _experiment_id(self) -> str:
        if not self._experiment and "MLFLOW_EXPERIMENT_ID" in os.environ:
            return os.environ["MLFLOW_EXPERIMENT_ID"]
        name = self._experiment or trackers.DEFAULT_PROJECT
        if self._client.get_experiment_by_name(name) is None:
            try:
                self._client.create_experiment(name)
            except self._mlflow.MlflowException as error:
                if error.error_code != "RESOURCE_ALREADY_EXISTS":  # Another run was quicker.
                    raise
        return str(self._client.get_experiment_by_name(name).experiment_id)

    def _find(self, earlier: trackers.TrackerRun, record: Path) -> "Run | None":
        """None if it has been deleted."""
        try:
            run = self._client.get_run(earlier.id)
        except self._mlflow.MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            if earlier.owner == _recorded(self._uri):
                return None
            raise ConfigError(
                f"This run has logged to {earlier.owner}. Set MLFLOW_TRACKING_URI to that, or "
                f"delete {record} to start a new MLflow run."
            ) from None
        return run if run.info.lifecycle_stage == "active" else None

    def start(self, run_dir: Path, config: Mapping[str, Any], actor_steps: int) -> None:
        record = run_dir / _RECORD
        earlier = trackers.remembered(record)
        if not self._is_store_chosen:
            if earlier and (database := _database(earlier.owner)) and database.exists():
                self._uri = earlier.owner  # The run may be resumed from another working folder.
            self._open_store()
        run = self._find(earlier, record) if earlier else None
        if run is None:
            name = trackers.run_name(run_dir)
            run = self._client.create_run(self._experiment_id(), run_name=name)
            store = _recorded(self._uri)
            identity = trackers.TrackerRun(run.info.run_id, run.info.experiment_id, store)
            trackers.remember(record, identity)
        self._run_id = run.info.run_id
        self._client.update_run(self._run_id, status="RUNNING")
        self._log_settings(config, run.data.params)

    def _log_settings(self, config: Mapping[str, Any], logged: Mapping[str, str]) -> None:
        """MLflow's parameters cannot change, so one that a resume has changed becomes a tag."""
        entities = self._mlflow.entities
        params = []
        tags = [entities.RunTag(name, value) for name, value in self._tags.items()]
        for setting, text in trackers.flattened(trackers.settings_of(config)).items():
            name = _valid_name(setting)
            value = text[:_LONGEST_VALUE]
            if name not in logged:
                params.append(entities.Param(name, value))
            elif logged[name] != value:
                tags.append(entities.RunTag(f"resumed.{name}", value))
        self._client.log_batch(self._run_id, params=params, tags=tags, synchronous=True)

    def _send(self) -> None:
        while metrics := self._unsent[:_MOST_METRICS_PER_CALL]:
            self._client.log_batch(self._run_id, metrics, synchronous=True)
            del self._unsent[: len(metrics)]

    def write(self, actor_steps: int, values: Mapping[str, float]) -> None:
        """While the server is away, values are kept, and go with the next ones."""
        milliseconds = int(time.time() * 1000)
        for name, value in values.items():
            fields = _valid_name(name), value, milliseconds, actor_steps
            self._unsent.append(self._mlflow.entities.Metric(*fields))
        try:
            self._send()
        except self._mlflow.MlflowException as error:
            if error.get_http_status_code() < http.HTTPStatus.TOO_MANY_REQUESTS:
                raise  # The request is at fault, so it would fail again.

    def close(self) -> None:
        self._send()
        self._client.set_terminated(self._run_id, "FINISHED")

    def close_early(self) -> None:
        self._send()
        self._client.set_terminated(self._run_id, "KILLED")
