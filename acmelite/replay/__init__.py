"""Replay tables with Reverb's names and meaning, and a server that processes share."""

import importlib
from typing import TYPE_CHECKING

from acmelite.replay import rate_limiters, selectors
from acmelite.replay.signatures import Spec
from acmelite.replay.table import BlockedError, Sample, Samples, Table

if TYPE_CHECKING:
    from acmelite.replay.client import Client
    from acmelite.replay.server import Server
    from acmelite.replay.service.history import ColumnHistory, TrajectoryColumn
    from acmelite.replay.service.prefetching import Batches
    from acmelite.replay.service.session import ServerLostError, WritesLostError
    from acmelite.replay.service.table_info import TableInfo
    from acmelite.replay.service.writer import TrajectoryWriter

__all__ = [
    "Batches",
    "BlockedError",
    "Client",
    "ColumnHistory",
    "Sample",
    "Samples",
    "Server",
    "ServerLostError",
    "Spec",
    "Table",
    "TableInfo",
    "TrajectoryColumn",
    "TrajectoryWriter",
    "WritesLostError",
    "rate_limiters",
    "selectors",
]

# Every process of a run imports this package and needs none of these, so they load on first use.
_MODULE_OF = {
    "Batches": "service.prefetching",
    "Client": "client",
    "ColumnHistory": "service.history",
    "Server": "server",
    "ServerLostError": "service.session",
    "TableInfo": "service.table_info",
    "TrajectoryColumn": "service.history",
    "TrajectoryWriter": "service.writer",
    "WritesLostError": "service.session",
}


def __getattr__(name: str) -> type:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
