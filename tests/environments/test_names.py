import pytest

from acmelite import environments
from acmelite.errors import ConfigError


@pytest.mark.parametrize(
    "name", ["pong", "Pong", "PONG", "ALE/Pong-v5", "PongNoFrameskip-v4", "ale_py:ALE/Pong-v5"]
)
def test_every_spelling_of_a_game_is_the_same_environment(name):
    assert environments.make(name).describe() == environments.Atari("pong").describe()


@pytest.mark.parametrize("name", ["ms_pacman", "MsPacman", "ALE/MsPacman-v5", "ms-pacman"])
def test_a_name_of_two_words_has_its_spellings_too(name):
    assert environments.make(name).game == "ms_pacman"


@pytest.mark.parametrize(
    ("name", "hint"),
    [
        ("Pogn", "Did you mean Pong"),
        ("ms_pacmn", "Did you mean MsPacman"),
        ("ALE/Breakot-v5", "Did you mean Breakout"),
        ("cartpole-v1", "Did you mean CartPole-v1"),
        ("no_such_module:Thing-v0", "PYTHONPATH"),
        ("", "There is no environment"),
    ],
)
def test_a_wrong_name_gets_the_nearest_ones(name, hint):
    with pytest.raises(ConfigError, match=hint):
        environments.make(name)


@pytest.mark.parametrize(
    ("name", "sticky_actions", "notice"),
    [
        ("PongNoFrameskip-v4", 0.25, "add --sticky_actions=0"),
        ("PongDeterministic-v4", 0.25, "add --sticky_actions=0"),
        ("Pong-v0", 0.25, "2 to 4 frames"),
        ("PongNoFrameskip-v4", 0, None),
        ("PongNoFrameskip-v0", 0.25, None),
        ("ALE/Pong-v5", 0.25, None),
    ],
)
def test_an_id_with_other_rules_in_gymnasium_gets_a_notice(name, sticky_actions, notice):
    game = environments.make(name, environments.AtariProtocol(sticky_actions=sticky_actions))
    assert notice in game.notice if notice else game.notice is None


def test_atari_settings_on_another_environment_are_refused():
    with pytest.raises(ConfigError, match="not an Atari game"):
        environments.make("CartPole-v1", environments.AtariProtocol(sticky_actions=0))
