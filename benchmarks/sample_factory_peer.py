"""Runs in Sample Factory's own environment: its Atari example, with a line per learner step."""

import sys

from sample_factory.algo.runners.runner import Runner
from sample_factory.algo.utils.misc import LEARNER_ENV_STEPS
from sf_examples.envpool.atari import train_envpool_atari

_FRAME_SKIP = 4  # It counts frames.
_handle = Runner._learner_steps_handler


def _handle_and_print(runner, message, policy_id):
    steps = message[LEARNER_ENV_STEPS] // _FRAME_SKIP
    if steps and not runner.env_steps.get(policy_id):
        print("The learner has taken its first step.")
    print(f"\n{steps} steps", flush=True)
    _handle(runner, message, policy_id)


if __name__ == "__main__":
    Runner._learner_steps_handler = staticmethod(_handle_and_print)
    sys.exit(train_envpool_atari.main())
