"""Trains a team at Hanabi. It needs the hanabi extra. --help lists the other flags.

python examples/run_hanabi.py --method=sad_aux --env_name=small_hanabi --run_distributed

--method is iql, vdn, sad (the default) or sad_aux.
--env_name is tiny_hanabi, small_hanabi or hanabi (the default); hanabi_3 has three players.
"""

import argparse
import sys

import acmelite
from acmelite import agents, cli


def main() -> None:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--method", default="sad", choices=agents.TEAM_NAMES)
    chosen, sys.argv[1:] = parser.parse_known_args()
    if "--help" in sys.argv:
        print(__doc__)
    method = agents.named(chosen.method)
    environment, config, settings = cli.read_flags(method)
    acmelite.run(method.BUILDER(config), environment, **settings)


if __name__ == "__main__":
    cli.run_main(main)
