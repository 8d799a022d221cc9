import collections
import os
import socket
import sys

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


def test_a_shared_tree_cannot_be_changed_but_a_message_of_ones_own_can(ends):
    large = np.arange(2**14)
    ends[0].send([large, Shared.of(large)])
    own, common = ends[1].receive()
    assert own.flags.writeable and not common.flags.writeable


@pytest.mark.parametrize("most_held", [0, 2])
def test_beyond_the_messages_that_may_be_held_the_rest_are_copied(most_held):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        sender, receiver = Channel(ours), Channel(theirs, most_held)
        held = []
        for value in range(6):
            sender.send(np.full(2**14, value))
            held.append(receiver.receive())
    assert [set(array.tolist()) for array in held] == [{value} for value in range(6)]
    assert len(sender._outgoing._mailboxes) == most_held + 1


def test_a_forked_child_does_not_free_a_message_that_its_parent_holds(ends, monkeypatch):
    ends[0].send(np.zeros(2**14))
    held = ends[1].receive()
    address = held.ctypes.data
    with monkeypatch.context() as child:
        child.setattr(os, "getpid", lambda: -1)
        del held
    ends[0].send(np.ones(2**14))
    assert ends[1].receive().ctypes.data != address


def test_a_named_tuple_keeps_its_class_through_a_process_that_lacks_it(monkeypatch):
    def carried(value):
        return codec.decode(b"".join(codec.encode(value)))

    with monkeypatch.context() as relay:
        relay.delitem(sys.modules, __name__)
        on_the_way = carried(Pair(1, (2, 3)))
    assert type(on_the_way) is not Pair and on_the_way.right == (2, 3)
    assert type(carried(on_the_way)) is Pair
