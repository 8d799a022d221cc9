"""The loop of `loop.py` for a run that fuses: work is planned in its order, and done in long calls.

How many steps an unroll has is known only afterwards, as a tick that starts an episode is no step.
A call therefore ends with any unroll that may reach an evaluation, a snapshot, a callback or the
run's end. So each of those sees what it would see in the loop that is not fused.
"""

from acmelite.runner.training import loop
from acmelite.runner.training.fusion import Fusion
from acmelite.runner.training.trainer import Trainer
from acmelite.runner.training.unrolls import OrderedUnrolls
from acmelite.runner.training.upkeep import Upkeep


def train(trainer: Trainer, unrolls: OrderedUnrolls, upkeep: Upkeep, fusion: Fusion) -> None:
    """Trains until the run has its steps or its return, or a callback stops it."""
    while not fusion.can_take_over():  # The first round is not fused.
        loop.insert_and_learn(trainer, upkeep.attend)
        if upkeep.ask_whether_to_stop():
            return
        round_, group = divmod(trainer.progress.unrolls, trainer.rollout.num_groups)
        trainer.publish_parameters(round_)
        unroll = unrolls.take(group)
        trainer.accept(group, unroll)
        upkeep.log_and_evaluate(group, unroll.episodes)
    while trainer.pipeline.advance():
        upkeep.attend()
    fusion.take_over()
    upkeep.restart_warm_up()

    due_at = trainer.progress.actor_steps  # The count of steps at which upkeep may next be due.
    while True:
        while fusion.plan_learning():
            if fusion.has_enough_for_a_call():
                _call(fusion, trainer, upkeep, due_at)
        trainer.check_not_blocked()
        if trainer.progress.actor_steps >= due_at:
            _call(fusion, trainer, upkeep, due_at)
            if upkeep.ask_whether_to_stop():
                return
            due_at = upkeep.next_due_at()
        fusion.plan_unroll()
        if fusion.has_enough_for_a_call() or fusion.most_actor_steps() >= due_at:
            _call(fusion, trainer, upkeep, due_at)


def _call(fusion: Fusion, trainer: Trainer, upkeep: Upkeep, due_at: int) -> None:
    """Has the planned work done, and logs its unrolls. Only the last can reach `due_at`."""
    for unroll in fusion.call():
        trainer.count(unroll.actor_steps, unroll.episodes, unroll.lag)
        trainer.is_whole = trainer.progress.actor_steps >= due_at  # An evaluation may be stopped.
        upkeep.log_and_evaluate(unroll.group, unroll.episodes)
        if trainer.progress.actor_steps < due_at:
            upkeep.pass_unroll()
    trainer.is_whole = True
    upkeep.attend()
