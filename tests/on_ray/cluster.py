"""A Ray cluster of two hosts: this network namespace, and a second one joined to it by a cable."""

import contextlib
import os
import secrets
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

from tests.commands import wait_until

HEAD, WORKER = "10.200.0.1", "10.200.0.2"
ADDRESS = f"{HEAD}:6379"
_RAY = str(Path(sys.executable).with_name("ray"))
_SMALL = "--block", "--object-store-memory=200000000", "--disable-usage-stats"


def _sh(script, *prefix):
    subprocess.run([*prefix, "sh", "-ec", script], check=True)


def _end(process):
    with contextlib.suppress(psutil.Error):
        family = [psutil.Process(process.pid), *psutil.Process(process.pid).children(True)]
        for member in family:
            with contextlib.suppress(psutil.Error):
                member.kill()
    process.wait()


class TwoHosts:
    """The head has one CPU, for the learner. The worker cannot see the folder `private`."""

    def __init__(self, stack):
        self._folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp")))
        self.private = self._folder / "private"
        self.private.mkdir()
        (self._folder / "ray_bootstrap_config.yaml").write_text("{}")
        self.variables = {
            "HOME": str(self._folder),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
            # With 0 Ray refuses a second host. Neither namespace has a route but the cable.
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
        }
        holder = subprocess.Popen(["unshare", "--net", "--mount", "sleep", "infinity"])
        stack.callback(_end, holder)
        wait_until(lambda: psutil.Process(holder.pid).name() == "sleep")
        self.worker_network = os.readlink(f"/proc/{holder.pid}/ns/net")
        self._inside = "nsenter", f"--target={holder.pid}", "--net", "--mount"
        _sh(
            f"ip link add head type veth peer name worker netns {holder.pid}; "
            f"ip address add {HEAD}/24 dev head; ip link set head up"
        )
        _sh(
            f"ip link set lo up; ip address add {WORKER}/24 dev worker; ip link set worker up; "
            f"mount -t tmpfs none {self.private}",
            *self._inside,
        )
        options = "--head", "--include-dashboard=false", f"--temp-dir={self._folder}/ray"
        stack.callback(_end, self._start((), HEAD, "--num-cpus=1", *options))
        self.start_worker()
        stack.callback(self.kill_worker)

    def _start(self, prefix, address, *options):
        log = self._folder / f"{address}.txt"
        with log.open("w") as file:
            process = subprocess.Popen(
                [*prefix, _RAY, "start", f"--node-ip-address={address}", *_SMALL, *options],
                env=os.environ | self.variables | {"PYTHONUNBUFFERED": "1"},
                stdout=file,
                stderr=subprocess.STDOUT,
            )
        wait_until(lambda: "runtime started" in log.read_text() or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        return process

    def start_worker(self):
        self._worker = self._start(self._inside, WORKER, "--num-cpus=2", f"--address={ADDRESS}")

    def kill_worker(self):
        _end(self._worker)

    def bytes_to_worker(self):
        return psutil.net_io_counters(pernic=True)["head"].bytes_sent

    def bytes_from_worker(self):
        return psutil.net_io_counters(pernic=True)["head"].bytes_recv
