"""The logger of `--logger=wandb`."""

import os
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from acmelite.errors import ConfigError
from acmelite.loggers import trackers
from acmelite.loggers.base import Logger
from acmelite.system import extras

_RECORD = "wandb.json"
_STEPS = "actor_steps"
_UPLOAD_SECONDS = 20.0  # At the end of a run. W&B's default is to wait for ever.


class WeightsAndBiases(Logger):
    """Logs to a W&B run, and to the same one after a resume. It needs the `wandb` extra.

    `options` go to `wandb.init`, such as `project`, `entity`, `group`, `tags` or `mode`. W&B's own
    variables, such as `WANDB_PROJECT`, work too.
    """

    def __init__(self, **options: Any) -> None:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        self._wandb = extras.load("wandb", "Logging to Weights & Biases", "wandb")
        self._options = options
        try:
            self._defaults = self._wandb.setup().settings
            self._check_login()
        except ConfigError:
            raise
        except (ValueError, self._wandb.Error) as error:
            raise ConfigError(f"Weights & Biases refuses its settings: {error}") from error

    def _check_login(self) -> None:
        """Otherwise W&B would ask for a key from the logger's thread, among the progress lines."""
        is_online = self._options.get("mode", self._defaults.mode) in ("online", "shared", "run")
        if not is_online or self._wandb.run is not None or "settings" in self._options:
            return
        if not self._wandb.login(prompt=False, verify=False):
            raise ConfigError(
                "Weights & Biases has no key. Run `wandb login`, or set WANDB_API_KEY. To log to "
                "files and upload them later, set WANDB_MODE=offline."
            )

    def start(self, run_dir: Path, config: Mapping[str, Any], actor_steps: int) -> None:
        defaults = self._defaults
        options = {
            "id": defaults.run_id or uuid.uuid4().hex[:12],
            "project": defaults.project or trackers.DEFAULT_PROJECT,
            "name": defaults.run_name or trackers.run_name(run_dir),
            "dir": os.environ.get("WANDB_DIR", run_dir),
            "resume": "allow",
            "reinit": "create_new",  # A W&B run of the user's own script is left alone.
            # W&B would otherwise put itself between the progress bar and the terminal.
            "settings": {"console": "off", "quiet": True, "finish_timeout": _UPLOAD_SECONDS},
        } | self._options
        if earlier := trackers.remembered(run_dir / _RECORD):
            # Without a name, the run keeps the one that it has, which its owner may have changed.
            options |= {"id": earlier.id, "project": earlier.project, "name": None}
            options["entity"] = earlier.owner or options.get("entity")
        self._run = run = self._wandb.init(**options)
        if not run.disabled:
            identity = trackers.TrackerRun(run.id, run.project, run.entity)
            trackers.remember(run_dir / _RECORD, identity)
        run.config.update(trackers.settings_of(config), allow_val_change=True)
        # W&B drops a value whose own step is not the newest, as that of a late evaluation is not.
        run.define_metric(_STEPS)
        run.define_metric("*", step_metric=_STEPS)

    def write(self, actor_steps: int, values: Mapping[str, float]) -> None:
        self._run.log({_STEPS: actor_steps, **values})

    def close(self) -> None:
        self._run.finish()

    def close_early(self) -> None:
        self._run.finish(exit_code=1)
