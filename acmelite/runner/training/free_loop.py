"""The free schedule's departure from `loop.py`: unrolls are taken in the order in which they come.

Each side goes at its own pace, and the limiter holds back whichever is ahead.
"""

from acmelite.runner.training import loop
from acmelite.runner.training.trainer import Trainer
from acmelite.runner.training.unrolls import FreeUnrolls
from acmelite.runner.training.upkeep import Upkeep


def train(trainer: Trainer, unrolls: FreeUnrolls, upkeep: Upkeep) -> None:
    """Trains until the run has its steps or its return, or a callback stops it."""
    store = trainer.store
    while True:
        upkeep.attend()
        trainer.insert()
        if not store.has_pending() and upkeep.ask_whether_to_stop():
            break
        unrolls.request_while_replay_has_room()
        has_learned = trainer.learn() or trainer.pipeline.advance()
        if not has_learned:
            trainer.check_not_blocked()
        _take_what_has_come(trainer, unrolls, upkeep, wait=not has_learned)
    if store.is_paced():  # Otherwise the limiter would allow batches for ever.
        loop.insert_and_learn(trainer, upkeep.attend)


def _take_what_has_come(trainer: Trainer, unrolls: FreeUnrolls, upkeep: Upkeep, wait: bool) -> None:
    """Takes up to a round's unrolls. With `wait`, it waits for the first of them."""
    for _ in range(trainer.rollout.num_groups):
        if trainer.store.has_pending() or upkeep.ask_whether_to_stop():
            return
        group = unrolls.first_ready(wait)
        if group is None:
            return
        unroll = unrolls.take(group)
        trainer.accept(group, unroll)
        upkeep.log_and_evaluate(group, unroll.episodes)
        trainer.insert()
        wait = False
