"""Packs a user's own code for hosts that do not have it."""

import io
import os
import site
import sys
import sysconfig
import zipfile
from collections.abc import Iterator
from pathlib import Path

from acmelite.errors import ConfigError

_LARGEST_DATA_FILE = 2**20
_LARGEST_ARCHIVE = 200 * 2**20


def _is_installed(path: Path) -> bool:
    folders = [sys.prefix, sys.base_prefix, site.getusersitepackages()]
    folders = [os.path.join(folder, "lib") for folder in folders[:2]] + folders[2:]
    folders += [sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")]
    return any(path.is_relative_to(Path(folder).resolve()) for folder in folders)


def _package_files(folder: Path) -> Iterator[Path]:
    for parent, children, names in os.walk(folder):
        is_foreign = "pyvenv.cfg" in names or ("checkpoints" in children and "config.json" in names)
        children[:] = [
            c for c in children if not (is_foreign or c.startswith((".", "__pycache__")))
        ]
        for path in (Path(parent, name) for name in names if not name.startswith(".")):
            is_code = path.suffix in (".py", ".so")
            is_wanted = path.is_file() and not is_foreign
            if is_wanted and (is_code or path.stat().st_size <= _LARGEST_DATA_FILE):
                yield path


def _own_files() -> dict[str, Path]:
    """By their place on the import path. acmelite itself must be installed on every host."""
    files = {}
    if script := getattr(sys.modules["__main__"], "__file__", None):
        folder = Path(script).resolve().parent  # Its neighbours may be imported later.
        if not _is_installed(folder) and not (folder / "__init__.py").exists():
            files = {path.name: path for path in folder.glob("*.py")}
    for name, module in list(sys.modules.items()):
        if "." in name or name in ("__main__", "__mp_main__", "acmelite"):
            continue
        attributes = getattr(module, "__dict__", {})
        places = attributes.get("__path__") or filter(None, [attributes.get("__file__")])
        for place in (Path(place).resolve() for place in places):
            if _is_installed(place):
                continue
            if place.is_dir():
                files |= {f"{name}/{p.relative_to(place)}": p for p in _package_files(place)}
            elif place.is_file():
                files[place.name] = place
    return files


def pack() -> bytes:
    """A zip file of the imported modules that are not installed, and the script's neighbours.

    A package brings its code, and its other files of up to 1 MiB each.
    """
    files, buffer = _own_files(), io.BytesIO()
    if sum(path.stat().st_size for path in files.values()) > _LARGEST_ARCHIVE:
        roots = sorted({name.partition("/")[0] for name in files})
        raise ConfigError(
            f"Your own modules ({', '.join(roots)}) hold over {_LARGEST_ARCHIVE // 2**20} MiB, "
            "which is too much to send to every node. Install them on every host, with pip."
        )
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for name, path in files.items():
            archive.write(path, name)
    return buffer.getvalue()


def unpack(archive: bytes, folder: str) -> None:
    """Puts the code last on the import path, so that a host's own copy is found first."""
    with zipfile.ZipFile(io.BytesIO(archive)) as opened:
        opened.extractall(folder)
    sys.path.append(folder)
