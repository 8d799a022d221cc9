"""The observation of a cooperative, turn-based game.

To the runner the team is one agent: a step is one move, its action is the mover's, and its reward
is everybody's. The observation has a row for each player, who may be shown that row alone.
"""

from acmelite.specs import EnvironmentSpec

BITS = "team_bits"  # uint8 [players, bytes]: binary features, eight to a byte.
VALUES = "team_values"  # float32 [players, features]: in place of those, if they are not binary.
LEGAL = "legal_actions"  # bool [actions]: the mover's. None is legal once the game is over.
MOVER = "mover"
MOVES = "moves_made"  # Its spec says how long a game can be.
OWN_CARDS = "own_cards"  # uint8 [players, cards]: labels for a loss, 0 for no card. Optional.

CARD_CLASSES = 3


def is_turn_based(spec: EnvironmentSpec) -> bool:
    observation = spec.observation
    return isinstance(observation, dict) and {LEGAL, MOVER, MOVES} <= observation.keys()


def players(spec: EnvironmentSpec) -> int:
    return int(spec.observation[MOVER].num_values)


def longest_game(spec: EnvironmentSpec) -> int:
    return int(spec.observation[MOVES].num_values) - 1
