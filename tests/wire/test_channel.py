import collections
import socket

import jax.numpy as jnp
import numpy as np
import psutil
import pytest

from acmelite.errors import ConfigError
from acmelite.runner.storage import checkpoints
from acmelite.wire import codec, mailboxes
from acmelite.wire.channel import Channel, ChannelClosedError
from acmelite.wire.shared import Shared

Pair = collections.namedtuple("Pair", "left right")

TREE = {
    "arrays": [np.arange(6).reshape(2, 3).T, np.zeros((0, 4)), np.array(True), np.float32(2)],
    "exotic": np.ones((2, 2), jnp.bfloat16),
    3: Pair((None, "text", b"bytes"), [2**100, 0.1, float("inf")]),
}


@pytest.fixture
def ends():
    pair = [Channel(end) for end in socket.socketpair()]
    yield pair
    for end in pair:
        end.close()


def test_a_tree_arrives_with_its_types(ends):
    ends[0].send(TREE)
    assert repr(ends[1].receive()) == repr(TREE)


def test_a_tree_comes_out_of_a_checkpoint_with_its_types(tmp_path):
    checkpoints.Writer(tmp_path, 2, None).write({"config": {}}, [("part", TREE)])
    assert repr(checkpoints.latest(tmp_path, print).read("part")) == repr(TREE)


def test_large_messages_are_aligned_and_leave_no_descriptor(ends):
    large, before = np.arange(2**18), psutil.Process().num_fds()
    for message in (large, Shared.of(large)):
        ends[0].send(message)
        received = ends[1].receive()
        np.testing.assert_array_equal(received, large)
        assert received.ctypes.data % codec.ALIGNMENT == 0
    del message
    assert psutil.Process().num_fds() <= before


@pytest.mark.parametrize("value", [object(), np.array([{}]), {1, 2}])
def test_what_would_need_pickle_is_refused(ends, value):
    with pytest.raises(ConfigError, match="cannot be sent or stored"):
        ends[0].send([value])


def test_a_closed_end_is_noticed(ends):
    ends[0].close()
    with pytest.raises(ChannelClosedError):
        ends[1].receive()


def test_memory_is_used_again_but_never_under_a_message_that_is_held(ends, monkeypatch):
    monkeypatch.setattr(mailboxes, "_MOST_MAILBOXES", 3)

    def carried(value, size=2**14):
        ends[0].send([np.full(size, value)])
        return ends[1].receive()[0][5:]

    assert len({carried(value).ctypes.data for value in range(5)}) == 1
    held = [carried(value, size) for value, size in enumerate([2**14, 2**16] * 4)]
    assert [set(view.tolist()) for view in held] == [{value} for value in range(8)]
    assert not held[0].flags.writeable
