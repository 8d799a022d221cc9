"""From the name that a user types to an environment."""

import difflib
import functools
import importlib
import re
from typing import Any

import gymnasium

from acmelite.environments import atari, base, doom, gym, hanabi, pools
from acmelite.errors import ConfigError
from acmelite.system import extras

# Gymnasium's variants of a game differ only in protocol, which AtariProtocol sets instead.
_ATARI_ID = re.compile(r"(?:ale_py:)?(?:ALE/)?(.+?)(NoFrameskip|Deterministic)?(-v\d+)?", re.I)


def _letters(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", name.lower())


def _make_registered(module: str, spec: Any) -> gymnasium.Env[Any, Any]:
    if module:
        importlib.import_module(module)
    try:
        return gymnasium.make(spec, disable_env_checker=True)
    except gymnasium.error.DependencyNotInstalled as error:
        if "mujoco" in str(spec.entry_point):
            raise extras.missing(spec.id, "mujoco") from None
        raise ConfigError(f"{spec.id} needs a package that is missing: {error}") from None


def _import(module: str) -> None:
    try:
        importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ConfigError(
            f"Cannot import the environment's module {module!r}: {error}. Install it, or add its "
            "folder to PYTHONPATH."
        ) from None


def _registered(identifier: str) -> Any:
    """The registry's entry. An id without a version means the latest."""
    versions = [
        spec
        for spec in gymnasium.registry.values()
        if identifier in (spec.id, spec.id.removesuffix(f"-v{spec.version}"))
    ]
    return max(versions, key=lambda spec: spec.version or 0, default=None)


def _unknown(name: str, identifier: str) -> ConfigError:
    known = [atari.Atari(game).name for game in atari.games()]
    known += [spec.id for spec in gymnasium.registry.values() if not _is_atari(spec)]
    known += hanabi.NAMES
    by_letters = {_letters(candidate): candidate for candidate in known}
    wanted = _letters(identifier.removeprefix("ALE/"))
    nearest = [by_letters[match] for match in difflib.get_close_matches(wanted, by_letters)]
    hint = f"Did you mean {' or '.join(nearest)}? " if nearest else ""
    return ConfigError(
        f"There is no environment {name!r}. {hint}Give an Atari game, a Gymnasium id, or "
        "module:Id for one that a module registers."
    )


def _is_atari(spec: Any) -> bool:
    return str(spec.entry_point).startswith("ale_py")


def _difference_from_id(name: str, protocol: atari.AtariProtocol) -> str | None:
    """How the protocol differs from the one that ale-py registers under this id."""
    match = _ATARI_ID.fullmatch(name)
    assert match
    variant, version = match[2], (match[3] or "").lower()
    sentences = []
    if version == "-v4" and protocol.sticky_actions:
        sentences.append(
            f"In Gymnasium, {name} has no sticky actions, but here an action repeats with a "
            f"chance of {protocol.sticky_actions:g}. For that id's rules, add --sticky_actions=0."
        )
    if version in ("-v0", "-v4") and not variant:
        sentences.append(
            f"In Gymnasium, an action of {name} lasts 2 to 4 frames at random. Here it always "
            f"lasts {atari.FRAME_SKIP}."
        )
    return " ".join(sentences) or None


def make(name: str, atari_protocol: atari.AtariProtocol | None = None) -> base.EnvironmentFactory:
    """An Atari game in any usual spelling, Hanabi, a Gymnasium id, `module:Id` or `envpool:Id`."""
    factory = _find(name, atari_protocol)
    if not isinstance(factory, atari.Atari) and atari_protocol not in (None, atari.AtariProtocol()):
        raise ConfigError(f"{name} is not an Atari game. Leave out the Atari settings.")
    return factory


def _find(name: str, atari_protocol: atari.AtariProtocol | None) -> base.EnvironmentFactory:
    module, _, identifier = name.strip().rpartition(":")
    if module == "envpool":
        return pools.EnvPool(identifier)
    if (cards := hanabi.NAME.fullmatch(name.strip().lower())) and not _registered(identifier):
        return hanabi.make(cards[1], int(cards[2] or 2))
    is_doom = not module and identifier.lower().startswith("vizdoom")
    if is_doom:
        doom.register(identifier)
    if module:
        _import(module)
    spec = _registered(identifier)
    match = _ATARI_ID.fullmatch(name.strip())
    games = {_letters(game): game for game in atari.games()}
    game = games.get(_letters(match[1])) if match else None
    # "Blackjack" is the Atari game and "Blackjack-v1" is Gymnasium's own.
    if game and (spec is None or _is_atari(spec) or spec.id != identifier):
        factory = atari.Atari(game, atari_protocol)
        factory.notice = _difference_from_id(name.strip(), factory.protocol)
        return factory
    if spec is None:
        raise _unknown(name, identifier)
    if is_doom:
        return doom.Scenario(spec.id)
    label = f"{module}:{spec.id}" if module else spec.id
    return gym.from_gymnasium(functools.partial(_make_registered, module, spec), label)
