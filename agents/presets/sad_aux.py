"""The presets of `sad_aux`."""

from acmelite.agents.presets import iql, vdn
from acmelite.agents.presets.form import Source

PAPER = vdn.PAPER.but(Source(iql.CITATION, team_mate_weight=0.0))

PRESETS = vdn.PRESETS | {"paper": PAPER}
