"""Trains R2D2: on Pong, unless --env_name says otherwise. --help lists the flags.

python examples/run_r2d2.py --env_name=Acrobot-v1 --num_steps=300000
"""

import acmelite
from acmelite import cli


def main() -> None:
    from acmelite.agents import r2d2  # Here, Ctrl-C during JAX's slow import is quiet.

    environment, config, settings = cli.read_flags(r2d2)
    builder = r2d2.R2D2Builder(config)  # Pass encoder=... to use a Haiku encoder of your own.
    acmelite.run(builder, environment, **settings)


if __name__ == "__main__":
    cli.run_main(main)
