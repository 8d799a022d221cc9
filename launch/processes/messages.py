"""What a node and its supervisor say to each other. `rpc` has the messages between nodes."""

import socket
from typing import NamedTuple

from acmelite.system.activity import Activity
from acmelite.trees import Tree


class Endpoint(NamedTuple):
    host: str
    port: int


class Network(NamedTuple):
    """What a node needs to talk to those of other hosts."""

    token: str  # Of the whole program.
    trees: Endpoint  # Where other hosts fetch the trees that this one shares.


# From a node to its supervisor.


class Heartbeat(NamedTuple):
    """The node is alive. It says so several times a second."""

    activities: list[Activity]
    traffic: dict[str, int]  # Counts of the bytes that it has sent to other hosts.


class Report(NamedTuple):
    """The node's code has called `launch.report`."""

    content: Tree


class Connect(NamedTuple):
    """The node wants to call a service. The answer is `Linked`, `Dial` or `Cut`."""

    label: str
    connection: str  # A random name, by which both ends know the connection.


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


# From a node to its host's relay, which does not pass these on.


class Publish(NamedTuple):
    """Messages to other hosts will name this shared tree."""

    key: str
    tree: Tree


class Withdraw(NamedTuple):
    """No message that is still under way names the tree."""

    key: str


class Fetch(NamedTuple):
    """A message from another host has named a shared tree. The answer is `Fetched`."""

    number: int
    key: str
    origin: Endpoint


FromNode = (
    Heartbeat
    | Report
    | Connect
    | Returned
    | Signalled
    | Stopped
    | Failed
    | Placed
    | HungUp
    | Publish
    | Withdraw
    | Fetch
)

# To a node.


class Begin(NamedTuple):
    """The first message."""

    code: bytes  # The pickled `Worker` or `Service`.
    network: Network | None  # None if the whole program is on this host.


class Linked(NamedTuple):
    """Gives a caller its end of a connection to a service on this host."""

    connection: str
    end: socket.socket


class Dial(NamedTuple):
    """Tells a caller where a service of another host is."""

    connection: str
    relay: Endpoint
    service: str  # The relay's name for the process.


class Accept(NamedTuple):
    """Gives a service a connection on which another node will call it."""

    connection: str
    end: socket.socket
    is_remote: bool = False


class Cut(NamedTuple):
    """The other end is gone, or will never come. A host that is lost closes no socket."""

    connection: str


class Fetched(NamedTuple):
    number: int
    tree: Tree = None
    is_gone: bool = False  # Together with the node that shared it.
    error: tuple[str, str] | None = None  # From `errors.pack`.


class Stop(NamedTuple):
    """Ends a service, which a signal alone does not."""


ToNode = Begin | Linked | Dial | Accept | Cut | Fetched | Stop
