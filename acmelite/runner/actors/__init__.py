"""The actor node: groups of environments, the policy in them, and the learner's view of them."""
