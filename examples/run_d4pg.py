"""Trains D4PG: on Pendulum, unless --env_name says otherwise. --help lists the flags.

python examples/run_d4pg.py --num_steps=100000
"""

import acmelite
from acmelite import cli


def main() -> None:
    from acmelite.agents import d4pg  # Here, Ctrl-C during JAX's slow import is quiet.

    environment, config, settings = cli.read_flags(d4pg)
    builder = d4pg.D4PGBuilder(config)  # Pass encoder=... to use a Haiku encoder of your own.
    acmelite.run(builder, environment, **settings)


if __name__ == "__main__":
    cli.run_main(main)
