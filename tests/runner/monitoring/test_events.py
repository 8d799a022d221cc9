import collections

import pytest

from acmelite.runner.monitoring import events
from acmelite.wire import codec


@pytest.mark.parametrize("event", [events.Evaluated(5, [1.0, 2.0]), events.FirstStepTaken()])
def test_an_event_gets_its_class_back_after_a_relay_that_does_not_know_it(event):
    relayed = collections.namedtuple(type(event).__name__, event._fields)(*event)
    arrived = events.received(codec.decode(b"".join(codec.encode(relayed))))
    assert type(arrived) is type(event) and arrived == event
