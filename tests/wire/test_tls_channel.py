import collections
import concurrent.futures
import socket
import threading

import numpy as np
import pytest

from acmelite.wire.channel import Channel, ChannelClosedError
from acmelite.wire.pending_channel import PendingChannel
from acmelite.wire.tls_channel import TlsChannel

TOKEN = "a token of the whole program"


def ends(client_token=TOKEN, traffic=None):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        dialled = socket.create_connection(listener.getsockname())
        accepted, _ = listener.accept()
    pool = concurrent.futures.ThreadPoolExecutor(1)
    server = pool.submit(TlsChannel, accepted, TOKEN, True, None, collections.Counter())
    traffic = collections.Counter() if traffic is None else traffic
    try:
        return TlsChannel(dialled, client_token, False, None, traffic), server.result()
    except OSError:
        dialled.close()
        assert isinstance(server.exception(), OSError)
        raise


def test_both_sides_send_from_several_threads_while_nobody_reads_and_all_arrives_in_order():
    sizes = [1, 16_384, 3_000_000, 0, 70_000, 2_000_000]
    random = np.random.default_rng(0)
    arrays = [random.integers(0, 256, size, np.uint8) for size in sizes]

    def send_all(channel, sender):
        for array in arrays:
            channel.send((sender, array))

    both = ends()
    senders = [
        threading.Thread(target=send_all, args=(channel, sender))
        for channel in both
        for sender in range(3)
    ]
    for thread in senders:
        thread.start()
    for thread in senders:
        thread.join()
    for channel in both:
        received = collections.defaultdict(list)
        for _ in range(3 * len(arrays)):
            sender, array = channel.receive()
            received[sender].append(array.tobytes())
        assert received == {sender: [each.tobytes() for each in arrays] for sender in range(3)}


def test_a_large_message_crosses_compressed_and_arrives_writable():
    traffic = collections.Counter()
    client, server = ends(traffic=traffic)
    client.send(np.ones(10**6, np.uint8))
    array = server.receive()
    assert array.sum() == 10**6 and array.flags.writeable
    assert traffic["raw_bytes"] > 10**6 > 100 * traffic["sent_bytes"]


def test_another_token_opens_no_channel():
    with pytest.raises(OSError, match="certificate"):
        ends(client_token="the token of another program")


def test_closing_either_end_wakes_both_receivers():
    client, server = ends()
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        waits = [pool.submit(end.receive) for end in (client, server)]
        client.close()
        assert [type(wait.exception()) for wait in waits] == [ChannelClosedError] * 2


def test_a_pending_channel_sends_what_was_given_to_it_when_it_was_given():
    ours, theirs = socket.socketpair()
    pending, array = PendingChannel(), np.zeros(3)
    pending.send(array)
    array += 1
    pending.open(lambda: Channel(ours))
    pending.send(array)
    other_end = Channel(theirs)
    assert [other_end.receive().sum(), other_end.receive().sum()] == [0, 3]
