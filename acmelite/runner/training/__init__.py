"""The learner node. Start with `loop.py`, the training loop.

`node.py` drives it, after `preparation.py` has set everything up. The loop gets its unrolls from
`unrolls.py`, changes the state in `trainer.py`, and leaves logs and saving to `upkeep.py`.
`pipeline.py` carries drawn batches to the compiled learner in `learner.py`.
"""
