"""`env_kwargs`: keyword arguments for an environment that is made by its name.

They are values of JSON, so that config.json can hold them and a run can be made again from it.
"""

import json
from collections.abc import Collection, Mapping
from typing import Any

from acmelite.errors import ConfigError

KEY = "env_kwargs"  # In config.json's record of the environment, if there are any.

Keywords = dict[str, Any]

ONLY_FOR_NAMES = (
    "env_kwargs are for an environment that is given by its name. Pass them where the factory is "
    "made: environments.make(name, env_kwargs=...), or in the function that makes the environment."
)
_EXAMPLE = """--env_kwargs='{"g": 9.0, "map_name": "8x8", "is_slippery": false}'"""


def parse(text: str | None) -> Keywords:
    """From the text of the flag."""
    if text is None or not text.strip():
        return {}
    try:
        keywords = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ConfigError(
            f"--env_kwargs={text[:200]} is not JSON: {error}. Names and texts need double quotes, "
            f"and the shell needs single ones around the whole, as in {_EXAMPLE}."
        ) from None
    if not isinstance(keywords, dict):
        raise ConfigError(f"--env_kwargs={text[:200]} must be a JSON object, as in {_EXAMPLE}.")
    return keywords


def as_text(keywords: Mapping[str, object]) -> str:
    """Undoes `parse`."""
    return json.dumps(keywords, ensure_ascii=False)


def _as_json(value: object, name: str) -> Any:
    if value is None or isinstance(value, (bool, int, float, str)):
        return value
    if isinstance(value, (list, tuple)):
        return [_as_json(entry, f"{name}[{index}]") for index, entry in enumerate(value)]
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {key: _as_json(entry, f"{name}[{key!r}]") for key, entry in value.items()}
    raise ConfigError(
        f"{name} is a {type(value).__name__} that config.json cannot hold. Use numbers, texts, "
        "truth values, None, lists, and dicts with texts as keys. For anything else, make the "
        "environment yourself: acmelite.environments.from_gymnasium(lambda: ...)."
    )


def checked(keywords: Mapping[str, object] | None) -> Keywords:
    """A copy that is as it will come back from config.json, where a tuple becomes a list."""
    if keywords is None:
        return {}
    if not isinstance(keywords, Mapping):
        raise ConfigError(f"env_kwargs={keywords!r} is not valid. It must be a dict.")
    copy: Keywords = _as_json(keywords, KEY)
    return copy


def record(keywords: Keywords) -> dict[str, Keywords]:
    """What they add to a factory's `describe`."""
    return {KEY: keywords} if keywords else {}


def refuse_reserved(keywords: Keywords, reserved: Collection[str], environment: str) -> None:
    for name in keywords:
        if name in reserved:
            raise ConfigError(
                f"acmelite sets {name} of {environment} itself. Take it out of --env_kwargs."
            )
