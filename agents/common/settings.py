"""The settings that every agent has."""

import dataclasses

from acmelite.config import AUTO, Config, Usual, field_types, setting
from acmelite.errors import ConfigError
from acmelite.networks import torsos
from acmelite.schedules import Scheduled


@dataclasses.dataclass(frozen=True)
class AgentConfig(Config):
    """A setting left at `AUTO` follows from the environment: see `default_settings`."""

    torso: str = setting(AUTO, "What encodes images.", choices=tuple(torsos.IMAGE_TORSOS))
    hidden_size: int = setting(64, "Units in each layer that encodes vectors.", minimum=1)
    num_groups: int = setting(
        Usual(4), "Groups of environments: the most actors of use.", minimum=1
    )
    group_size: int = setting(Usual(8), "Environments that step together in a group.", minimum=1)
    unroll_length: int = setting(20, "Steps that a group takes per round.", minimum=1)
    policy_lag: int = setting(Usual(1), "Rounds by which the actors' parameters trail.", minimum=0)
    batch_size: int = setting(Usual(8), "Items in a learner step.", minimum=1)
    slice_size: int = setting(AUTO, "Items per gradient slice on a CPU.", minimum=1)
    error_buffer: float = setting(
        AUTO,
        "Samples that the ratio may be off by; 0 lets the actors be two rounds ahead.",
        minimum=0,
    )
    discount: float = setting(0.99, "Discount per step.", minimum=0, maximum=1)
    max_abs_reward: float = setting(
        AUTO, "Clip rewards to this; 0 for no clip. It is 1 on Atari.", minimum=0
    )
    optimizer: str = setting(
        "adam", "The optimiser.", choices=("adam", "rmsprop", "centered_rmsprop")
    )
    learning_rate: Scheduled = setting(AUTO, "The optimiser's step size.", minimum=0)
    decay_steps: int = setting(
        0, "Learner steps over which the learning rate falls to zero; 0 keeps it.", minimum=0
    )
    optimizer_epsilon: float = setting(1e-5, "Added to the optimiser's denominator.", above=0)
    max_gradient_norm: float = setting(0.5, "Clip gradients to this; 0 for no clip.", minimum=0)
    _: dataclasses.KW_ONLY
    settle_steps: int = setting(
        AUTO, "Learner steps after which the learning rate is a third; 0 keeps it.", minimum=0
    )
    observation_encoding: str = setting(
        AUTO,
        "With basic, MultiDiscrete is not one-hot, and only channels-last uint8 is an image.",
        choices=("auto", "basic"),
    )

    def __post_init__(self) -> None:
        is_code = callable(self.optimizer) or hasattr(self.optimizer, "update")
        if is_code and field_types(type(self))["optimizer"] == (str,):
            raise ConfigError(
                "The config's optimizer is the name of a built-in one. Give your own to the "
                "builder, as in PPOBuilder(config, optimizer=optax.lion(1e-4))."
            )
        super().__post_init__()
