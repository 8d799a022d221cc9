"""Packs a user's own code for hosts that do not have it."""

import io
import os
import site
import sys
import sysconfig
import zipfile
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

from acmelite.errors import ConfigError

_LARGEST_DATA_FILE_BYTES = 2**20
_LARGEST_ARCHIVE_BYTES = 200 * 2**20


def _is_installed(path: Path) -> bool:
    folders = [
        os.path.join(sys.prefix, "lib"),
        os.path.join(sys.base_prefix, "lib"),
        site.getusersitepackages(),
        sysconfig.get_path("stdlib"),
        sysconfig.get_path("purelib"),
        sysconfig.get_path("platlib"),
    ]
    return any(path.is_relative_to(Path(folder).resolve()) for folder in folders)


def _is_wanted(path: Path) -> bool:
    if path.name.startswith(".") or not path.is_file():
        return False
    return path.suffix in (".py", ".so") or path.stat().st_size <= _LARGEST_DATA_FILE_BYTES


def _package_files(package: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(package):
        is_virtual_environment = "pyvenv.cfg" in names
        is_run_directory = "checkpoints" in folders and "config.json" in names
        if is_virtual_environment or is_run_directory:
            folders.clear()  # `os.walk` enters only those that are left in this list.
            continue
        folders[:] = [name for name in folders if not name.startswith((".", "__pycache__"))]
        paths = [Path(parent, name) for name in names]
        yield from filter(_is_wanted, paths)


def _script_neighbours() -> dict[str, Path]:
    """The modules beside the running script, which it may import later."""
    script = getattr(sys.modules["__main__"], "__file__", None)
    if not script:
        return {}
    folder = Path(script).resolve().parent
    if _is_installed(folder) or (folder / "__init__.py").exists():
        return {}
    return {path.name: path for path in folder.glob("*.py")}


def _places_of(module: ModuleType) -> list[Path]:
    """A package's folders, or a module's file."""
    attributes = getattr(module, "__dict__", {})  # `getattr` could make a lazy module import.
    if attributes.get("__path__"):
        return [Path(folder).resolve() for folder in attributes["__path__"]]
    if attributes.get("__file__"):
        return [Path(attributes["__file__"]).resolve()]
    return []


def _own_files() -> dict[str, Path]:
    """By their place on the import path. acmelite itself must be installed on every host."""
    files = _script_neighbours()
    for name, module in list(sys.modules.items()):
        if "." in name or name in ("__main__", "__mp_main__", "acmelite"):
            continue
        for place in _places_of(module):
            if _is_installed(place):
                continue
            if place.is_dir():
                for path in _package_files(place):
                    files[f"{name}/{path.relative_to(place)}"] = path
            elif place.is_file():
                files[place.name] = place
    return files


def pack() -> bytes:
    """A zip file of the imported modules that are not installed, and the script's neighbours.

    A package brings its code, and its other files of up to 1 MiB each.
    """
    files = _own_files()
    if sum(path.stat().st_size for path in files.values()) > _LARGEST_ARCHIVE_BYTES:
        roots = sorted({name.partition("/")[0] for name in files})
        raise ConfigError(
            f"Your own modules ({', '.join(roots)}) hold over {_LARGEST_ARCHIVE_BYTES >> 20} MiB, "
            "which is too much to send to every node. Install them on every host, with pip."
        )
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for name, path in files.items():
            archive.write(path, name)
    return buffer.getvalue()


def unpack(archive: bytes, folder: str) -> None:
    """Puts the code last on the import path, so that a host's own copy is found first."""
    with zipfile.ZipFile(io.BytesIO(archive)) as opened:
        opened.extractall(folder)
    sys.path.append(folder)
