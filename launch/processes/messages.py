"""What a node and its supervisor say to each other. `rpc` has the messages between nodes."""

import socket
from typing import NamedTuple

from acmelite.system.activity import Activity
from acmelite.trees import Tree

Connection = socket.socket | str
"""The far end of a connection that a node has opened: the socket, or a relay's name for it."""


class Heartbeat(NamedTuple):
    """The node is alive. It says so several times a second."""

    activities: list[Activity]


class Report(NamedTuple):
    """The node's code has called `launch.report`."""

    content: Tree


class Connect(NamedTuple):
    """The node wants to call a service."""

    label: str
    connection: Connection


class Returned(NamedTuple):
    """A worker's function has returned."""

    result: Tree


class Signalled(NamedTuple):
    """A service has got a stop signal. It goes on serving until the supervisor stops it."""

    signal_number: int


class Stopped(NamedTuple):
    """The node has stopped its work because of a signal."""

    signal_number: int


class Failed(NamedTuple):
    """The node's code has raised."""

    error: tuple[str, str]  # From `errors.pack`.


class Placed(NamedTuple):
    """The node's process has started behind a relay."""

    host: str


class HungUp(NamedTuple):
    """Nothing more will come from the node. Whoever reads its messages adds this one."""


FromNode = Heartbeat | Report | Connect | Returned | Signalled | Stopped | Failed | Placed | HungUp


class Accept(NamedTuple):
    """Gives a service a connection on which another node will call it."""

    connection: socket.socket


class Stop(NamedTuple):
    """Ends a service, which a signal alone does not."""


ToNode = Accept | Stop
