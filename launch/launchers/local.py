"""Runs each node in a process of its own on this machine.

Nodes talk over socket pairs that the launcher hands from one to the other: there is no port and no
file that anybody else could reach.
"""

from acmelite.launch.processes.process import NodeProcess
from acmelite.launch.program import Program
from acmelite.launch.supervision.stalls import Supervision
from acmelite.launch.supervision.supervisor import Supervisor
from acmelite.system import interrupts
from acmelite.trees import Tree


def run_local(program: Program, supervision: Supervision | None = None) -> dict[str, Tree]:
    """Returns the workers' results by label. However it ends, no process is left."""
    with interrupts.handling_signals():
        return Supervisor(program, supervision or Supervision(), NodeProcess).run()
