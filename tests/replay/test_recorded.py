import numpy as np

from acmelite import environments, specs, turns
from acmelite.experience import Episode, Records
from acmelite.replay.recorded import GREEDY_ACTION, to_records


def test_a_teams_demonstrated_moves_are_the_ones_announced():
    factory = environments.make("hanabi")
    game, spec = factory.single(), factory.read_spec()
    observations, moves = [game.reset().observation], []
    for _ in range(4):
        moves.append(int(np.flatnonzero(observations[-1][turns.LEGAL])[-1]))
        observations.append(game.step(moves[-1]).observation)
    extras = {GREEDY_ACTION: np.int32(0), "taken": np.float32(0)}
    scalars = np.float32(0), np.float32(0), np.int32(0), np.False_
    record = Records((), np.int32(0), extras, specs.zeros(spec.observation), *scalars)
    (records,) = to_records([Episode(observations, moves, [0.0] * 4)], spec, record, 5)
    assert records.extras[GREEDY_ACTION][0, 1:].tolist() == moves and min(moves) > 0
    assert not records.extras["taken"].any()
