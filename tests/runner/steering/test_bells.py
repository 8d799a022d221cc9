import contextlib

from acmelite.runner.steering import bells


def test_a_slot_learns_from_a_members_ring_where_to_ring_back(monkeypatch):
    with contextlib.closing(bells.Bell()) as slot, contextlib.closing(bells.Bell()) as member:
        monkeypatch.setenv(bells.SLOTS_PORT, str(slot.port))
        member.ring_slot()
        slot.ring(slot.wait())
        assert member.wait() == slot.port


def test_a_wait_ends_by_itself_and_a_ring_for_nobody_is_no_error():
    with contextlib.closing(bells.Bell()) as gone:
        port = gone.port
    with contextlib.closing(bells.Bell()) as bell:
        bell.ring(port)
        assert bell.wait() is None
