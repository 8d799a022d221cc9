"""A client's side of the conversation: connecting, waiting, and connecting again."""

import logging
import math
import os
import re
import secrets
import socket
import time
from collections.abc import Callable
from typing import NamedTuple

from acmelite import errors
from acmelite.replay.service.messages import (
    VERSION,
    Blocked,
    Done,
    Hello,
    Operation,
    Reply,
    Request,
    Welcome,
)
from acmelite.system import interrupts
from acmelite.trees import Tree
from acmelite.wire.exchange import WAKE_SECONDS, Exchange, LocalExchange, TooLargeError

_FIRST_NOTICE_SECONDS = 10.0
_GRACE_SECONDS = 5.0  # Past a timeout, how long the answer to a request that was sent may take.
_RETRY_SECONDS = 0.1
_TCP_ADDRESS = re.compile(r"\[?(?P<host>[^/\[\]]+)\]?:(?P<port>\d{1,5})")

_log = logging.getLogger("acmelite")


class ServerLostError(errors.RunError):
    """The server cannot be reached. The next call tries again."""


class WritesLostError(errors.RunError):
    """The server restarted without some writes that it had confirmed. The next call goes on."""


class AbandonedError(Exception):
    """Ends a wait, as nobody wants its result any more."""


class Target(NamedTuple):
    """A server, and how a client treats it."""

    address: str
    token: str | None
    reconnect_seconds: float
    allow_lost_writes: bool

    def check(self) -> None:
        if not self.reconnect_seconds >= 0:
            raise errors.ConfigError(
                f"reconnect_seconds={self.reconnect_seconds} must be 0 or more."
            )
        if self.is_tcp:
            from acmelite.wire import tls  # Its imports are slow, and only TCP needs them.

            tls.contexts(self.token)

    @property
    def is_tcp(self) -> bool:
        return _TCP_ADDRESS.fullmatch(self.address) is not None


_process_id = os.getpid()  # A writer compares it at every step, where a system call is too slow.


def _note_fork() -> None:
    global _process_id
    _process_id = os.getpid()


os.register_at_fork(after_in_child=_note_fork)


def check_not_forked(process_id: int, what: str) -> None:
    """A fork copies an object's items, but not the thread that moves them."""
    if process_id != _process_id:
        raise errors.ConfigError(
            f"This {what} was made in another process, before a fork. Ask the client for a new one "
            "in this process."
        )


class Wait:
    """One call's wait. It can be interrupted, ends with its timeout, and says why it is long."""

    def __init__(self, verb: str, timeout_seconds: float | None = None) -> None:
        self.is_abandoned = False
        self._verb = verb
        self._timeout_seconds = math.inf if timeout_seconds is None else timeout_seconds
        if math.isnan(self._timeout_seconds):
            raise errors.ConfigError("A timeout cannot be NaN. Give a number, or None.")
        self._start = time.monotonic()
        self._notice_seconds = _FIRST_NOTICE_SECONDS

    def next_pause_seconds(self) -> float:
        seconds_left = self._start + self._timeout_seconds - time.monotonic()
        return min(max(seconds_left, 0), WAKE_SECONDS)

    def go_on(self, status: str, grace_seconds: float = 0) -> None:
        """Raises if the wait is to end. `status` says what it is for."""
        interrupts.check()
        if self.is_abandoned:
            raise AbandonedError
        seconds = time.monotonic() - self._start
        if seconds >= self._timeout_seconds + grace_seconds:
            limit = f"{self._timeout_seconds:g}"
            raise TimeoutError(f"Could not {self._verb} within {limit} s: {status}.")
        if seconds >= self._notice_seconds:
            _log.warning("Waiting for %.0f s to %s: %s.", seconds, self._verb, status)
            self._notice_seconds *= 2


class BackgroundWait(Wait):
    """The wait of a thread that works ahead. Whoever waits for that thread reports its `status`."""

    def __init__(self) -> None:
        super().__init__("work ahead")
        self.status = "the server has not answered yet"

    def go_on(self, status: str, grace_seconds: float = 0) -> None:
        self.status = status
        if self.is_abandoned:
            raise AbandonedError


class _Disconnected(Exception):
    """Stands for an OSError of the connection, as the TimeoutError of a `Wait` is one too."""


class _WaitEnded(Exception):
    """Carries the TimeoutError of a `Wait` through code that handles the connection's errors."""


class Session:
    """One thread's calls to a server, through any number of connections.

    The server remembers the serial number of each session's latest write. It so does a write only
    once however often it is sent, and a session can tell if a restart has lost what was confirmed.
    """

    def __init__(self, target: Target) -> None:
        self._target = target
        self._name = secrets.token_hex(16)
        self._exchange: Exchange | None = None
        self.process_id = os.getpid()
        self.connection_count = 0
        self.last_confirmed_write = 0

    def close(self) -> None:
        # A forked child shares its parent's connection, and must not hang up on it.
        if self._exchange is not None and self.process_id == os.getpid():
            self._exchange.close()
        self._exchange = None

    def call(self, make_operation: Callable[[], Operation], wait: Wait) -> Tree:
        """Returns the operation's result, after any wait for the limiter or for the server.

        The operation is made for each attempt, once there is a connection to send it on.
        """
        lost_at = None
        while True:
            try:
                reply = self._attempt(make_operation, wait)
            except _Disconnected as error:
                if wait.is_abandoned:
                    raise AbandonedError from None
                if lost_at is None:
                    lost_at = time.monotonic()
                    self._report_loss(error)
                self._pause_or_give_up(time.monotonic() - lost_at, wait, error)
                continue
            if lost_at is not None:
                _log.warning("Reached the replay server at %s.", self._target.address)
                lost_at = None
            if not isinstance(reply, Blocked):
                return _result_of(reply)
            wait.go_on(reply.status)

    def _attempt(self, make_operation: Callable[[], Operation], wait: Wait) -> Reply:
        def on_wait() -> None:
            status = f"the server at {self._target.address} does not answer"
            try:
                wait.go_on(f"{status}, and may yet carry the call out", _GRACE_SECONDS)
            except TimeoutError as error:
                raise _WaitEnded(*error.args) from None

        try:
            exchange = self._connect(on_wait) if self._exchange is None else self._exchange
            exchange.send(Request(make_operation(), wait.next_pause_seconds()), on_wait)
            return exchange.receive(on_wait)
        except TooLargeError:
            raise  # Nothing was sent.
        except BaseException as error:
            self.close()  # An unread reply would be taken for the next call's.
            if isinstance(error, _WaitEnded):
                raise TimeoutError(*error.args) from None
            if isinstance(error, OSError):
                raise _Disconnected(error.strerror or "the connection has ended") from error
            raise

    def _connect(self, on_wait: Callable[[], None]) -> Exchange:
        if parts := _TCP_ADDRESS.fullmatch(self._target.address):
            from acmelite.wire import tls

            remote = tls.connect(parts["host"], int(parts["port"]), self._target.token, on_wait)
            self._exchange = remote
            remote.most_sent_bytes = self._greet(remote, on_wait).max_message_bytes
        else:
            connection = socket.socket(socket.AF_UNIX)
            self._exchange = LocalExchange(connection, copying=False)
            connection.connect(self._target.address)
            self._greet(self._exchange, on_wait)
        return self._exchange

    def _greet(self, exchange: Exchange, on_wait: Callable[[], None]) -> Welcome:
        exchange.send(Hello(VERSION, self._name), on_wait)
        welcome: Welcome = _result_of(exchange.receive(on_wait))
        self.connection_count += 1
        lost_count = self.last_confirmed_write - welcome.last_write
        if lost_count > 0:
            self.last_confirmed_write = welcome.last_write
            news = (
                f"The replay server at {self._target.address} has restarted without this client's "
                f"last {lost_count:,} writes, which came after its checkpoint."
            )
            if not self._target.allow_lost_writes:
                raise WritesLostError(
                    f"{news} Call again to go on without them, or give the client "
                    "allow_lost_writes=True."
                )
            _log.warning(news)
        return welcome

    def _patience_seconds(self) -> float:
        """A Unix socket's address ends with its server, so it is no use to wait for one."""
        return self._target.reconnect_seconds if self._target.is_tcp else 0

    def _report_loss(self, error: _Disconnected) -> None:
        if self._patience_seconds() > 0:
            _log.warning(
                "Cannot reach the replay server at %s: %s. Trying again for %g s.",
                self._target.address,
                error,
                self._patience_seconds(),
            )

    def _pause_or_give_up(self, seconds_lost: float, wait: Wait, error: _Disconnected) -> None:
        address = self._target.address
        if seconds_lost >= self._patience_seconds():
            raise ServerLostError(
                f"The replay server at {address} has stopped, or never ran there: {error}. A write "
                "that was under way may or may not have arrived."
            ) from error.__cause__
        wait.go_on(f"the server at {address} is lost, and may or may not have had the call")
        time.sleep(_RETRY_SECONDS)


def _result_of(reply: Reply) -> Tree:
    if isinstance(reply, Done):
        return reply.result
    raise errors.unpack(*reply)
