"""Trains PPO: on CartPole, unless --env_name says otherwise. --help lists the flags.

python examples/run_ppo.py --env_name=VizdoomBasic-v1 --run_distributed
"""

import acmelite
from acmelite import cli


def main() -> None:
    from acmelite.agents import ppo  # Here, Ctrl-C during JAX's slow import is quiet.

    environment, config, settings = cli.read_flags(ppo)
    builder = ppo.PPOBuilder(config)  # Pass encoder=... to use a Haiku encoder of your own.
    acmelite.run(builder, environment, **settings)


if __name__ == "__main__":
    cli.run_main(main)
