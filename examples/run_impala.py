"""Trains IMPALA: on Pong, unless --env_name says otherwise. --help lists the flags.

python examples/run_impala.py --run_distributed
python examples/run_impala.py --env_name=CartPole-v1 --num_steps=500000
"""

import acmelite
from acmelite import cli


def main() -> None:
    from acmelite.agents import impala  # Here, Ctrl-C during JAX's slow import is quiet.

    environment, config, settings = cli.read_flags(impala)
    builder = impala.IMPALABuilder(config)  # Pass network=... to train a Haiku module of your own.
    acmelite.run(builder, environment, **settings)


if __name__ == "__main__":
    cli.run_main(main)
