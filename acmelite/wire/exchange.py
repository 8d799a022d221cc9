"""The channel between a replay server and one of its clients."""

import math
import socket

from acmelite.wire.channel import Channel

_MOST_HELD_REPLIES = 3


class Exchange(Channel):
    """The two sides take turns, so a few mailboxes serve messages of any size.

    With `copying`, everything that arrives is in memory of its own.
    """

    def __init__(self, connection: socket.socket, copying: bool) -> None:
        most_held = 0 if copying else _MOST_HELD_REPLIES
        super().__init__(connection, most_held, largest_mailbox_bytes=math.inf)
