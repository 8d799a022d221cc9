"""The presets of `vdn`, which `sad` shares and `sad_aux` builds on."""

from acmelite.agents.presets import iql
from acmelite.agents.presets.form import Source

# They are for two players. An item holds both, so there are half as many items as for IQL.
PAPER = iql.PAPER.but(Source(iql.CITATION, batch_size=64, replay_size=65_536, min_replay_size=5000))

PRESETS = iql.PRESETS | {"paper": PAPER}
