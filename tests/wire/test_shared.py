import os
import sys

import pytest

from acmelite.wire import shared

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def place_and_content():
    file = shared.Shared([b"frames"])
    assert not os.get_inheritable(file.fileno())
    return os.readlink(f"/proc/self/fd/{file.fileno()}"), bytes(shared.take(os.dup(file.fileno())))


def test_a_python_without_memfd_create_still_shares_memory_and_no_disk(monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    assert place_and_content() == ("/memfd:acmelite (deleted)", b"frames")


def test_a_kernel_that_refuses_memfd_create_gets_a_temporary_file(monkeypatch):
    monkeypatch.setattr(shared._libc, "memfd_create", lambda *_: -1)
    place, content = place_and_content()
    assert content == b"frames" and "memfd:" not in place and place.endswith("(deleted)")
