"""The learner node: the training loop, the state that it changes, and the compiled learner."""
