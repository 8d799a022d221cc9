import contextlib

import jax
import numpy as np
import pytest

from acmelite import environments, turns
from acmelite.agents.sad import SADBuilder, TeamConfig
from acmelite.results import cross_play
from acmelite.runner import jax_setup
from acmelite.runner.actors.group import Group
from acmelite.runner.actors.policy import CompiledPolicy
from acmelite.runner.evaluation import evaluator
from acmelite.runner.settings import RunSettings


class Scripted:
    """A partner who makes the last legal move, whatever they see."""

    def start(self):
        pass

    def consider(self, group, seed):
        legal = group.observations[-1][turns.LEGAL]
        return legal.shape[1] - 1 - legal[:, ::-1].argmax(axis=1)

    def act_on(self, observations, group, seed):
        return self.consider(group, seed)


@pytest.mark.slow
@pytest.mark.parametrize("seat", [0, 1])
def test_sad_is_told_its_partners_move_and_nothing_of_its_own_hand(seat):
    """A player's own cards are in the partner's view, so noise there must change nothing."""
    game = environments.make("hanabi")
    spec = game.read_spec()
    builder = SADBuilder(TeamConfig(hidden_size=8, lstm_size=4)).configure(spec).for_evaluation()
    params = jax.jit(builder.make_learner(spec).init)(jax.random.key(0)).params
    acting = CompiledPolicy(
        builder, spec, jax_setup.choose(RunSettings(), print), evaluator.AT_ONCE
    )

    def carries(noise_seed):
        player, seen = evaluator.Player(acting, params, 1, 0), []
        seats = (player, Scripted()) if seat == 0 else (Scripted(), player)
        pair, noise = cross_play._Pair(*seats), np.random.default_rng(noise_seed)
        with contextlib.closing(Group(game, range(evaluator.AT_ONCE), 0, threads=1)) as group:
            group.begin(0)
            for _ in range(3):
                partners_view = group.observations[-1][turns.BITS][:, 1 - seat]
                partners_view[:] = noise.integers(256, size=partners_view.shape)
                move = pair.act(group, seed=0)
                announced, memory = player._carry
                assert (announced == move).all()
                seen.append([move, *(leaf[:, seat] for leaf in jax.tree.leaves(memory))])
                group.step(move)
        return seen

    np.testing.assert_equal(carries(0), carries(1))
