"""How a run is carried out, whichever agent it trains."""

import dataclasses

from acmelite.config import Config, setting
from acmelite.errors import ConfigError


@dataclasses.dataclass(frozen=True)
class RunSettings(Config):
    seed: int = setting(0, "Decides every random draw.", minimum=0, maximum=2**63 - 1)
    num_steps: int = setting(
        5_000_000,
        "Agent steps, summed over all environments. An Atari step is 4 frames.",
        minimum=1,
    )
    run_dir: str | None = setting(
        None, "Where the run is stored; the same one resumes it. Default: a new folder in runs/."
    )
    schedule: str = setting(
        "reproducible",
        "Whether data meet parameters in a fixed order, or as they arrive.",
        choices=("reproducible", "free"),
    )

    run_distributed: bool = setting(False, "Run the learner and the actors in their own processes.")
    num_actors: int | str = setting(
        "auto", "Actor processes, or auto to measure.", minimum=1, choices=("auto",)
    )
    actor_threads: int | str = setting(
        "auto", "Groups that an actor steps at once, for Atari.", minimum=1, choices=("auto",)
    )
    learner_threads: int | str = setting(
        "auto", "Gradient slices computed at once, on a CPU.", minimum=1, choices=("auto",)
    )

    jit: bool = setting(True, "Compile with XLA. Turn it off for breakpoints in a loss.")
    kernels: str = setting(
        "auto", "What computes convolutions on a CPU.", choices=("auto", "onednn", "xla")
    )
    precision: str = setting("float32", "Of convolutions.", choices=("float32", "bfloat16"))
    xla_threads: int = setting(1, "Threads within one XLA operation. Changes rounding.", minimum=1)

    checkpoint_seconds: float = setting(300.0, "Time between checkpoints.", above=0)
    keep_checkpoints: int = setting(3, "How many of the latest checkpoints are kept.", minimum=2)
    checkpoint_replay: str = setting(
        "auto",
        "Whether checkpoints hold the replay contents; auto means while under 1 GiB.",
        choices=("auto", "always", "never"),
    )
    allow_changes: bool = setting(False, "Resume although hyperparameters or environment differ.")
    check_resources: bool = setting(True, "Refuse a run that would not fit in memory or on disk.")
    timeout_seconds: float = setting(300.0, "Give up a node that is stuck for this long.", above=0)
    max_restarts: int = setting(3, "Times that each actor may be replaced.", minimum=0)
    log_seconds: float = setting(10.0, "Time between progress lines.", above=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.run_dir is not None and not self.run_dir.strip():
            raise ConfigError("run_dir is empty. Name a folder, or leave it out for a new one.")
