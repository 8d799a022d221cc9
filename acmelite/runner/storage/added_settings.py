"""The settings that older runs did not record, at the values that those runs had in effect."""

from collections.abc import Mapping, Sequence
from typing import Any

_CONTINUOUS: Mapping[str, bool | int | str] = {
    "hidden_layers": 2,
    "layer_norm": "none",
    "random_warm_up": False,
}

# By the agent's name. An agent that derives from another also gets that one's entries.
BY_AGENT: Mapping[str, Mapping[str, bool | int | float | str]] = {
    "impala": {"lstm_sees_last_step": False, "rmsprop_initial_square": 0.0},
    "ppo": {
        "gru_size": 0,
        "grid_channels": 0,
        "initial_deviation": 0.0,
        "standardize_observations": False,
    },
    "dqn": {
        "huber_loss": True,
        "normalize_importance": False,
        "double_q": True,
        "dueling": True,
        "nature_dense_layer": True,
        "distribution": "none",
        "num_quantiles": 32,
    },
    "r2d2": {"huber_loss": False, "normalize_importance": False, "lstm_sees_last_step": False},
    "sac": _CONTINUOUS,
    "d4pg": {**_CONTINUOUS, "max_action_gradient": 0.0},
    "iql": {
        "huber_loss": False,
        "normalize_importance": False,
        "epsilon_per_episode": False,
        "belief": False,
        "select_inputs": False,
        "lenient_steps": 0,
        "adamw_decay": 0.0,
        "exploration_temperature": 0.0,
    },
    "sad_aux": {"team_mate_weight": 0.0},
}
_PARENTS = {"vdn": "iql", "sad": "vdn", "sad_aux": "sad"}


def _of(agent: str) -> dict[str, Any]:
    inherited = _of(_PARENTS[agent]) if agent in _PARENTS else {}
    return {**inherited, **BY_AGENT.get(agent, {})}


def filled(hyperparameters: Mapping[str, Any], agents: Sequence[str]) -> dict[str, Any]:
    """With the entries of these agents that are missing. A wrapper's name is `Wrapper(agent)`."""
    completed = dict(hyperparameters)
    if isinstance(completed.get("inner"), dict):
        return completed | {"inner": filled(completed["inner"], agents)}
    for agent in agents:
        unwrapped = str(agent).rpartition("(")[2].rstrip(")")
        for name, value in _of(unwrapped).items():
            completed.setdefault(name, value)
    return completed
