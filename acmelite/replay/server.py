"""Serves tables on a Unix socket or on TCP, with a thread for each client."""

import contextlib
import logging
import os
import shutil
import socket
import tempfile
import threading
import weakref
from collections.abc import Sequence

from acmelite import errors
from acmelite.replay.service import checkpoints
from acmelite.replay.service.messages import VERSION, Done, Failed, Hello, Request, Welcome
from acmelite.replay.service.operations import Caller, Operations
from acmelite.replay.table import Table
from acmelite.system import interrupts
from acmelite.system.threads import in_background
from acmelite.wire import exchange
from acmelite.wire.exchange import Exchange, LocalExchange

_LONGEST_FOLDER = 64  # A socket's path must be short, and a scheduler's TMPDIR often is not.
_LOOPBACK = "127.0.0.1"
_EVERY_INTERFACE = ("", "0.0.0.0", "::")
_LEAST_MESSAGE_BYTES = 2**16
_LONGEST_SESSION_NAME = 64
_HANDSHAKE_SECONDS = 30.0
_MOST_STRANGERS = 256  # Connections that have not yet proved the token. The oldest makes room.

_log = logging.getLogger("acmelite")
_servers: "weakref.WeakSet[Server]" = weakref.WeakSet()


class Server:
    """Serves tables from threads of this process, until `stop` or the end of a `with` block.

    Without a `port`, it listens on a Unix socket that only this user can reach. With one, or 0 for
    any that is free, it listens on TCP at `host`, which is loopback by default. TCP needs a `token`
    and is encrypted. `address` is what a `Client` takes.

    It starts from the latest checkpoint in `checkpoint_dir`, if there is one. `max_message_bytes`
    limits each message on TCP, and each of a writer's items before compression.
    """

    def __init__(
        self,
        tables: Sequence[Table],
        port: int | None = None,
        *,
        host: str | None = None,
        token: str | None = None,
        checkpoint_dir: str | os.PathLike[str] | None = None,
        max_message_bytes: int = 2**28,
    ) -> None:
        if port is None and host is not None:
            raise errors.ConfigError(f"host={host!r} needs a port. Give port=0 for any free one.")
        if not max_message_bytes >= _LEAST_MESSAGE_BYTES:
            raise errors.ConfigError(
                f"max_message_bytes={max_message_bytes} must be {_LEAST_MESSAGE_BYTES} or more."
            )
        self._token = token
        self._max_message_bytes = int(max_message_bytes)
        self._stopping = threading.Event()
        self._lock = threading.Lock()  # For the next two.
        self._connections: set[socket.socket] = set()
        self._strangers: list[socket.socket] = []
        self.port: int | None = None
        with contextlib.ExitStack() as resources:
            if port is None:
                self._listener = self._listen_locally(resources)
            else:
                self._listener = self._listen_on_tcp(_LOOPBACK if host is None else host, port)
                for table in tables:
                    checkpoints.skip_keys(table)
            resources.callback(self._listener.close)
            self._operations = Operations(tables, checkpoint_dir, self._max_message_bytes)
            resources.callback(self._operations.close)
            self._resources = resources.pop_all()
        self._listener.settimeout(exchange.WAKE_SECONDS)
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()
        _servers.add(self)

    def _leave_to_parent(self) -> None:
        """In a forked child. Its copies would keep the port and the folder from the next server."""
        for each in (self._listener, *self._connections):
            each.close()
        self._operations.leave_to_parent()
        self._resources = contextlib.ExitStack()
        self._lock = threading.Lock()

    def _listen_locally(self, resources: contextlib.ExitStack) -> socket.socket:
        parent = tempfile.gettempdir()
        if len(parent) >= _LONGEST_FOLDER:
            parent = "/tmp"
        directory = tempfile.mkdtemp(prefix="acmelite-", dir=parent)
        resources.callback(weakref.finalize(self, _remove_own_folder, directory, os.getpid()))
        self.address = os.path.join(directory, "replay")
        return socket.create_server(self.address, family=socket.AF_UNIX, backlog=socket.SOMAXCONN)

    def _listen_on_tcp(self, host: str, port: int) -> socket.socket:
        from acmelite.wire import tls  # Its imports are slow, and a Unix socket needs none of them.

        tls.contexts(self._token)
        if not (isinstance(port, int) and 0 <= port < 2**16):
            raise errors.ConfigError(f"port={port!r} is not valid. Give 0 to 65535.")
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            listener = socket.create_server((host, port), family=family, backlog=socket.SOMAXCONN)
        except OSError as error:
            raise errors.ConfigError(
                f"Cannot listen on port {port} of {host!r}: {error.strerror}. Give an address of "
                "this machine, and a free port or 0."
            ) from error
        self.port = listener.getsockname()[1]
        name = socket.gethostname() if host in _EVERY_INTERFACE else host
        self.address = f"[{name}]:{self.port}" if ":" in name else f"{name}:{self.port}"
        return listener

    def __enter__(self) -> "Server":
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def checkpoint(self) -> str:
        """Saves every table into `checkpoint_dir`, and returns the file's path."""
        return self._operations.checkpoint()

    def wait(self) -> None:
        """Returns once another thread has called `stop`. Ctrl-C ends the wait."""
        while not self._stopping.wait(exchange.WAKE_SECONDS):
            interrupts.check()

    def stop(self) -> None:
        """Disconnects every client. It writes no checkpoint."""
        self._stopping.set()
        _hang_up(self._listener)
        self._acceptor.join()
        self._resources.close()
        with self._lock:
            for connection in self._connections:
                _hang_up(connection)

    def _accept(self) -> None:
        while not self._stopping.is_set():
            try:
                connection, _ = self._listener.accept()
                self._start_serving(connection)
            except TimeoutError:
                pass
            except (OSError, RuntimeError):
                # The client left at once, or this process has no descriptor or thread to spare.
                self._stopping.wait(0.01)

    def _start_serving(self, connection: socket.socket) -> None:
        if self.port is not None:
            from acmelite.wire import tls

            with connection as plain:
                connection = tls.accepted(plain, self._token)
        with self._lock:
            in_background(self._serve, connection)
            self._connections.add(connection)
            if self.port is not None:
                self._strangers.append(connection)
            if len(self._strangers) > _MOST_STRANGERS:
                _hang_up(self._strangers.pop(0))

    def _serve(self, connection: socket.socket) -> None:
        try:
            with contextlib.suppress(OSError):
                self._converse(self._exchange_on(connection), connection)
        finally:
            with self._lock:
                self._connections.discard(connection)
                connection.close()

    def _exchange_on(self, connection: socket.socket) -> Exchange:
        """On TCP, this returns only if the client proves the token."""
        if self.port is None:
            return LocalExchange(connection, copying=True)
        from acmelite.wire import tls

        try:
            return tls.admit(connection, self._max_message_bytes, _HANDSHAKE_SECONDS)
        finally:
            with self._lock, contextlib.suppress(ValueError):
                self._strangers.remove(connection)

    def _converse(self, client: Exchange, connection: socket.socket) -> None:
        """Ends with an OSError when the client leaves, or after a message that cannot be read."""
        try:
            caller = Caller(_session_of(client), lambda: exchange.is_readable(connection))
            try:
                welcome = Welcome(self._operations.admit(caller), self._max_message_bytes)
                client.send(Done(welcome), _keep_waiting)
                while True:
                    self._answer(client, caller, client.receive(_keep_waiting))
            finally:
                self._operations.dismiss(caller)
        except OSError:
            raise
        except Exception as error:
            refusal = _refusal(error)
            _log.warning("The replay server disconnected a client. %s", refusal.message)
            client.send(refusal, _keep_waiting)

    def _answer(self, client: Exchange, caller: Caller, request: Request) -> None:
        try:
            if not isinstance(request, Request):
                raise ValueError("It is not a request.")
            client.send(self._operations.answer(caller, request), _keep_waiting)
        except OSError:
            raise
        except Exception as error:
            client.send(_refusal(error), _keep_waiting)


def _leave_servers_to_parent() -> None:
    for server in _servers:
        server._leave_to_parent()


os.register_at_fork(after_in_child=_leave_servers_to_parent)


def _remove_own_folder(directory: str, owner_process_id: int) -> None:
    if os.getpid() == owner_process_id:
        shutil.rmtree(directory, ignore_errors=True)


def _session_of(client: Exchange) -> str:
    match client.receive(_keep_waiting):
        case Hello(version, str(session)) if version == VERSION:
            return session[:_LONGEST_SESSION_NAME]
    raise errors.ConfigError(
        "The replay server does not know this client's greeting. Give both the same version of "
        "acmelite."
    )


def _refusal(error: Exception) -> Failed:
    if not isinstance(error, errors.AcmeliteError):
        error = errors.RunError(f"The replay server refused a message: {error!r:.300}")
    return Failed(*errors.pack(error))


def _keep_waiting() -> None:
    """A slow client holds up only its own thread, so the server gives it any time."""


def _hang_up(connection: socket.socket) -> None:
    """Wakes the thread that uses the socket. TLS's own method is not safe from another thread."""
    with contextlib.suppress(OSError):
        socket.socket.shutdown(connection, socket.SHUT_RDWR)
