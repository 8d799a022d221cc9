"""Several hosts on loopback: real relays and real nodes, with direct calls in place of Ray's."""

import contextlib

from acmelite import launch
from acmelite.launch.processes.relay import Relay
from acmelite.launch.processes.relayed import RelayedProcess, RelayLostError, RemoteRelay
from acmelite.launch.supervision.supervisor import Supervisor
from acmelite.system import interrupts

TOKEN = "a token of the whole program"


class Host(RemoteRelay):
    def __init__(self):
        self.relay = Relay("127.0.0.1", TOKEN)
        self.is_unplugged = False
        super().__init__("a host of the test")

    def tell(self, method, *arguments):
        if not self.is_unplugged:
            getattr(self.relay, method)(*arguments)

    def _poll(self):
        if self.is_unplugged:
            raise RelayLostError("was lost with its host.")
        return self.relay.poll()


@contextlib.contextmanager
def some_hosts(count):
    hosts = [Host() for _ in range(count)]
    try:
        yield hosts
    finally:
        for host in hosts:
            host.close()
            host.relay.close()


def run_on(host_of, program, supervision=None):
    def start(node, inbox):
        process = RelayedProcess(node, inbox, is_worker=node.label in program.workers())
        process.start_on(host_of(node.label), variables={})
        return process

    with interrupts.handling_signals():
        return Supervisor(program, supervision or launch.Supervision(), start).run()
