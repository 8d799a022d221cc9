"""Replay tables with Reverb's names and meaning, and a server that processes share."""

from acmelite.replay import rate_limiters, selectors
from acmelite.replay.client import Client
from acmelite.replay.server import Server
from acmelite.replay.table import BlockedError, Sample, Table

__all__ = ["BlockedError", "Client", "Sample", "Server", "Table", "rate_limiters", "selectors"]
