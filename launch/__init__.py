"""A program graph, and launchers that run it. Nothing here knows about reinforcement learning."""

from acmelite.launch.context import Call, Client, NodeLostError, report, share
from acmelite.launch.launchers.inline import run_inline
from acmelite.launch.launchers.launchpad_launcher import run_launchpad
from acmelite.launch.launchers.local import run_local
from acmelite.launch.launchers.ray_launcher import run_ray
from acmelite.launch.program import Handle, Program, Resources, Service, Worker
from acmelite.launch.supervision.stalls import Supervision

__all__ = [
    "Call",
    "Client",
    "Handle",
    "NodeLostError",
    "Program",
    "Resources",
    "Service",
    "Supervision",
    "Worker",
    "report",
    "run_inline",
    "run_launchpad",
    "run_local",
    "run_ray",
    "share",
]
