import ale_py
import numpy as np
import pytest
import zstandard

import acmelite
from acmelite import environments
from acmelite.agents import impala
from acmelite.environments import infos
from acmelite.environments.ale import native
from acmelite.errors import SpecError
from acmelite.runner.actors.group import Group
from acmelite.runner.actors.journal import Bookmark
from tests.commands import read_csv, read_json


def play(name, **protocol):
    environment = environments.make(name, environments.AtariProtocol(**protocol)).single()
    random, steps = np.random.default_rng(0), [environment.reset()]
    while not steps[-1].last():
        steps.append(environment.step(random.integers(environment.action_spec().num_values)))
    return steps[1:]


def test_frames_are_skipped_once_and_the_cap_bootstraps():
    steps = play("ALE/Pong-v5", max_episode_frames=400, max_noops=0)
    assert len(steps) == 100 and steps[-1].discount == 1


def test_a_lost_life_stops_the_bootstrap_only_on_request_and_never_the_game():
    plain, strict = (play("Breakout", terminal_on_life_loss=flag) for flag in (False, True))
    assert len(plain) == len(strict)
    assert [sum(step.discount == 0 for step in steps) for steps in (plain, strict)] == [1, 5]


def idle_games(factory, count):
    """For each game, the frames before its first step, and the lives lost in it."""
    group, games = Group(factory, range(1), seed=0, threads=1), []
    group.begin(0)
    while len(games) < count:
        idle_frames = group._environments._games[0].emulator.frame_numbers()["episode_frame_number"]
        lost = 0
        while not group.last[0]:
            group.step(group.no_action)
            lost += int(group.discount[0] == 0)
        games.append((idle_frames, lost))
        group.step(group.no_action)
    group.close()
    return games


@pytest.mark.slow
def test_a_game_starts_after_up_to_max_noops_but_a_stored_run_keeps_its_rules():
    game = environments.make("Pong", environments.AtariProtocol(max_noops=2, max_episode_frames=4))
    assert {frames for frames, _ in idle_games(game, 40)} == {0, 1, 2}
    assert game.resuming(game.describe()).describe() == game.describe()
    stored = game.resuming({"name": "Pong"})
    assert {frames for frames, _ in idle_games(stored, 40)} == {0, 1}
    assert "rules_version" not in stored.describe()


@pytest.mark.slow
def test_sticky_actions_do_not_drop_the_fire_on_reset():
    """In Breakout, an idle player loses a life just when the ball was served."""
    protocol = environments.AtariProtocol(
        fire_on_reset=True, terminal_on_life_loss=True, max_episode_frames=200
    )
    games = idle_games(environments.make("Breakout", protocol), 30)
    assert [lost for _, lost in games] == [1] * 30


@pytest.mark.slow
def test_logged_returns_are_unclipped_and_cover_whole_games(run_dir):
    protocol = environments.AtariProtocol(terminal_on_life_loss=True)
    config = impala.IMPALAConfig(
        torso="mlp", num_groups=1, group_size=1, batch_size=1, max_abs_reward=1, learning_rate=0
    )
    game = environments.make("MsPacman", protocol)
    acmelite.run(impala.IMPALABuilder(config), game, num_steps=1000, run_dir=run_dir)
    first = read_csv(run_dir, "episodes")[0]
    assert float(first["return"]) >= 100 and float(first["return"]) % 10 == 0  # 10 per pellet.
    assert int(first["length"]) > 330  # The first of the three lives lasts about 200 steps.
    recorded = read_json(run_dir, "config")["environment"]["atari"]
    assert recorded["terminal_on_life_loss"] and recorded["sticky_actions"] == 0.25


def vector_interface(game, count, **options):
    """ALE's own implementation of the protocol."""
    protocol = game.protocol
    return ale_py.AtariVectorEnv(
        game.game,
        count,
        num_threads=1,
        stack_num=1,
        reward_clipping=False,
        repeat_action_probability=protocol.sticky_actions,
        noop_max=protocol.max_noops + 1,
        max_num_frames_per_episode=protocol.max_episode_frames,
        full_action_space=protocol.full_action_space,
        use_fire_reset=protocol.fire_on_reset,
        **options,
    )


def assert_equals_the_vector_interface(name, steps, count=1, threads=1, **protocol):
    game = environments.make(name, environments.AtariProtocol(**protocol))
    ours, theirs = game.create(range(count), threads), vector_interface(game, count)
    random, actions = np.random.default_rng(0), np.zeros(count, np.int32)
    step = ours.advance(actions, {row: 7 + row for row in range(count)})
    np.testing.assert_array_equal(step.observation, theirs.reset(seed=7)[0][:, 0])
    endings = 0
    for _ in range(steps):
        actions = random.integers(ours.spec.action.num_values, size=count, dtype=np.int32)
        step = ours.advance(actions, dict.fromkeys(np.flatnonzero(step.last).tolist()))
        frames, reward, terminated, truncated, info = theirs.step(actions)
        np.testing.assert_array_equal(step.observation, frames[:, 0])
        assert step.reward.tolist() == reward.tolist()
        assert step.last.tolist() == (terminated | truncated).tolist()
        assert (step.discount == 0).tolist() == terminated.tolist()
        assert step.infos == infos.of_last_rows(info, step.last)
        endings += step.last.sum()
    ours.close()
    theirs.close()
    assert endings


@pytest.mark.parametrize(
    ("name", "steps", "options"),
    [
        ("Pong", 90, {"max_episode_frames": 160, "count": 2, "threads": 2}),
        ("Breakout", 260, {"fire_on_reset": True, "sticky_actions": 0}),  # It is played to its end.
        ("DoubleDunk", 70, {"max_episode_frames": 122}),  # Its resets take sticky actions.
        ("AirRaid", 60, {"max_episode_frames": 200, "full_action_space": True}),  # 250 rows, PAL.
    ],
)
def test_games_equal_those_of_ales_vector_interface_to_the_bit(name, steps, options):
    assert_equals_the_vector_interface(name, steps, **options)


def test_ales_bindings_alone_give_the_same_games(monkeypatch):
    monkeypatch.setattr(native, "library", lambda: None)
    assert not environments.make("Pong").native
    assert_equals_the_vector_interface("MsPacman", 100, max_episode_frames=360)


def test_a_film_equals_the_colour_frames_of_ales_vector_interface():
    game = environments.make("Carnival", environments.AtariProtocol(max_episode_frames=80))
    theirs = vector_interface(game, 1, grayscale=False, img_height=210, img_width=160)
    actions = np.arange(20, dtype=np.int32) % 6
    frames = [theirs.reset(seed=3)[0], *(theirs.step(action[None])[0] for action in actions)]
    pictures = [still.picture for still in game.film(3, actions)]
    np.testing.assert_array_equal(pictures, np.array(frames)[:, 0, 0])


def test_the_table_for_colour_averaging_is_left_out_only_during_a_load():
    library = native.library()
    original = library._make_table_entry.value
    with pytest.raises(KeyError), library.without_colour_averaging():
        assert library._make_table_entry.value != original
        raise KeyError
    assert library._make_table_entry.value == original


def test_an_action_that_does_not_exist_is_refused():
    games = environments.make("Pong").create(range(4, 5))
    games.advance(np.zeros(1, np.int32), {0: 0})
    for action in (-1, 6):
        with pytest.raises(SpecError, match=f"Environment 4 was given the action {action}"):
            games.advance(np.array([action]), {})


def played(game, actions):
    group = Group(game, range(actions.shape[1]), seed=0, threads=1)
    group.begin(0)
    for action in actions:
        group.step(action)
    return group


@pytest.mark.parametrize(
    ("name", "steps", "protocol"),
    [
        ("Pong", 2, {"fire_on_reset": True}),  # Before the first snapshot.
        ("Pong", 140, {"sticky_actions": 0.9}),  # The held button is rarely the latest.
        ("Pong", 163, {"max_episode_frames": 160}),  # On a last step.
        ("MsPacman", 200, {}),
    ],
)
def test_a_restored_group_has_its_stack_of_frames_and_goes_on_alike(name, steps, protocol):
    game = environments.make(name, environments.AtariProtocol(**protocol))
    actions = np.random.default_rng(0).integers(6, size=(steps + 50, 2), dtype=np.int32)
    original = played(game, actions[:steps])
    restored = Group(game, range(2), seed=0, threads=1)
    assert restored.restore(Bookmark(original.tick, original.cursor(carry=()))) is None
    for action in actions[steps:]:
        shown = min(original.tick, 4)
        stacks = (list(group.observations)[-shown:] for group in (original, restored))
        np.testing.assert_array_equal(*stacks)
        original.step(action)
        restored.step(action)
    assert restored.cursor(()).states == original.cursor(()).states


def test_a_saved_state_does_not_grow_with_its_game():
    group = played(environments.make("Freeway"), np.zeros((400, 1), np.int32))
    ((snapshot, actions, _),) = group.cursor(()).states
    assert len(actions) < 128 and len(snapshot) < 8_000


def test_a_game_that_ale_cannot_save_is_replayed():
    game = environments.make("MiniatureGolf")
    assert played(game, np.zeros((1, 1), np.int32)).cursor(()).states is None


def test_a_damaged_state_is_refused():
    game = environments.make("Pong")
    actions = np.random.default_rng(0).integers(6, size=(130, 1), dtype=np.int32)
    cursor = played(game, actions).cursor(())
    ((snapshot, steps, checksum),) = cursor.states
    ((other_game, *_),) = played(environments.make("Boxing"), actions).cursor(()).states
    content = zstandard.decompress(snapshot)
    damaged = [
        (snapshot[:-9], steps, checksum),
        (snapshot[:900] + bytes([snapshot[900] ^ 1]) + snapshot[901:], steps, checksum),
        (zstandard.compress(content[:20]), steps, checksum),
        (zstandard.compress(content[:5000]), steps, checksum),
        (zstandard.compress(content[:48] + b"\xff" * 100), steps, checksum),
        (other_game, steps, checksum),
        (snapshot, b"\x63" + steps[1:], checksum),
        (snapshot, steps, checksum + 1),
        (snapshot, steps),
        None,
    ]
    group = Group(game, range(1), seed=0, threads=1)
    for state in damaged:
        refusal = group.restore(Bookmark(cursor.tick, cursor._replace(states=[state])))
        assert refusal == "the saved state of environment 0 is damaged, or does not fit"
