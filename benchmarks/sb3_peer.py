"""Runs in Stable-Baselines3's own environment: PPO or SAC, with lines that count the steps."""

import argparse
import json
import time

import stable_baselines3
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import SubprocVecEnv

_LOG_SECONDS = 0.5


class _CountSteps(BaseCallback):
    """Prints where a rollout starts, so that every step that it counts has been learned from."""

    _printed_at = 0.0

    def _on_rollout_start(self) -> None:
        if time.monotonic() - self._printed_at >= _LOG_SECONDS:
            self._printed_at = time.monotonic()
            print(f"{self.model.num_timesteps} steps", flush=True)

    def _on_step(self) -> bool:
        return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("algorithm", choices=["PPO", "SAC"])
    parser.add_argument("--env", required=True)
    parser.add_argument("--environments", type=int, required=True)
    parser.add_argument("--hyperparameters", type=json.loads, default={})
    parser.add_argument("--threads", type=int, default=1, help="of PyTorch")
    parser.add_argument("--subprocesses", action="store_true", help="one for each environment")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()

    placement = {}
    if arguments.subprocesses:
        # A forked process need not import PyTorch again.
        placement = {"vec_env_cls": SubprocVecEnv, "vec_env_kwargs": {"start_method": "fork"}}
    environments = make_vec_env(arguments.env, arguments.environments, arguments.seed, **placement)
    torch.set_num_threads(arguments.threads)
    algorithm = getattr(stable_baselines3, arguments.algorithm)
    model = algorithm(
        "MlpPolicy", environments, seed=arguments.seed, device="cpu", **arguments.hyperparameters
    )
    model.learn(10**9, _CountSteps())


if __name__ == "__main__":
    main()
