"""A Reverb server as a node of its own, as in Acme."""

from collections.abc import Sequence

from acmelite.launch import context
from acmelite.replay import reverb_tables
from acmelite.system import extras


class ReverbNode:
    def __init__(self, tables: Sequence[reverb_tables.Rules]) -> None:
        reverb = extras.load_reverb("reverb", reverb_tables.USER)
        self._server = reverb.Server([reverb_tables.to_reverb(table) for table in tables])

    def address(self) -> str:
        """What a `reverb.Client` takes."""
        return f"{context.address()}:{self._server.port}"

    def close(self) -> None:
        self._server.stop()
