"""The training loop of the reproducible schedule. It is the specification of a run.

The environments are split into groups. Actors play a group for `unroll_length` steps, which makes
an unroll, and a round is one unroll of every group. Replay cuts unrolls into items for its table.
The table's rate limiter keeps samples and inserts in proportion: it admits no insert while the
learner is behind, and no batch while the learner is ahead.

Other processes and threads do much of this work early. The order here alone decides the result.
"""

from collections.abc import Callable

from acmelite.runner.training.trainer import Trainer
from acmelite.runner.training.unrolls import OrderedUnrolls
from acmelite.runner.training.upkeep import Upkeep


def train(trainer: Trainer, unrolls: OrderedUnrolls, upkeep: Upkeep) -> None:
    """Trains until the run has its steps or its return, or a callback stops it."""

    def between_steps() -> None:
        upkeep.attend()  # Signals, progress lines and checkpoints.
        unrolls.request_ahead()  # Actors start on every unroll whose parameters exist.

    # A resumed run may stand in the middle of a round, with items that still wait.
    insert_and_learn(trainer, between_steps)
    while not upkeep.ask_whether_to_stop():  # This is where callbacks are called.
        round_, first_group = divmod(trainer.progress.unrolls, trainer.rollout.num_groups)
        trainer.publish_parameters(round_)  # Actors play with them `policy_lag` rounds later.
        for group in range(first_group, trainer.rollout.num_groups):
            unroll = unrolls.take(group)
            trainer.accept(group, unroll)  # Replay stores its steps, and cuts them into items.
            upkeep.log_and_evaluate(group, unroll.episodes)
            insert_and_learn(trainer, between_steps)
            if upkeep.ask_whether_to_stop():
                return


def insert_and_learn(trainer: Trainer, between_steps: Callable[[], None]) -> None:
    """Goes on until every waiting item is in its table, and the limiter allows no more batches."""
    while True:
        between_steps()
        trainer.insert()  # As many items as the limiter admits.
        # This draws the batches that the limiter allows, and hands them to the learner, which steps
        # on them in that order. Or it reads what came of earlier ones: priorities and metrics.
        if not trainer.learn():
            break
    trainer.check_not_blocked()
