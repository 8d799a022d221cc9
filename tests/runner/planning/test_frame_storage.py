import pytest

import acmelite
from acmelite.agents import dqn
from acmelite.errors import ConfigError
from acmelite.runner.planning import frame_storage
from acmelite.system import host

GIB, ATARI, VECTOR = 2**30, 84 * 84, 16


@pytest.mark.parametrize(
    ("frame_bytes", "total_bytes", "accelerator_bytes", "expected"),
    [
        (ATARI, GIB // 8, None, ["raw"]),
        (ATARI, 7 * GIB, None, ["compressed"]),
        (ATARI, 7 * GIB, 60 * GIB, ["device", "raw"]),
        (ATARI, 7 * GIB, 9 * GIB, ["raw"]),
        (ATARI, 30 * GIB, 60 * GIB, ["compressed"]),
        (ATARI, 30 * GIB, 100 * GIB, ["device", "compressed"]),
        (VECTOR, GIB, 60 * GIB, ["raw"]),
    ],
)
def test_frames_go_where_they_fit(
    frame_bytes, total_bytes, accelerator_bytes, expected, monkeypatch
):
    monkeypatch.setattr(host, "available_memory", lambda: 64 * GIB)
    assert frame_storage.automatic(frame_bytes, total_bytes, accelerator_bytes) == expected


def test_a_device_that_cannot_hold_the_frames_is_refused_with_its_cure(run_dir):
    builder = dqn.DQNBuilder(dqn.DQNConfig(replay_size=10**11, hidden_size=4))
    settings = {"frame_storage": "device", "check_resources": False}
    with pytest.raises(ConfigError, match="Leave out --frame_storage=device"):
        acmelite.run(builder, "CartPole-v1", run_dir=run_dir, **settings)
