"""The presets of `sad_aux`."""

from acmelite.agents.presets import iql, vdn
from acmelite.agents.presets.form import Source

PAPER = vdn.PAPER.but(Source(iql.CITATION, auxiliary_weight=0.25, team_mate_weight=0.0))
WORKSTATION = iql.WORKSTATION.but(Source("docs/gpu.md", lenient_steps=9000, settle_steps=13_500))
CLUSTER = iql.CLUSTER.but(Source("docs/gpu.md", lenient_steps=5000, settle_steps=7500))

PRESETS = {"paper": PAPER, "workstation": WORKSTATION, "cluster": CLUSTER}
