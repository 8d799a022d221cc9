"""Mends JAX's cache of compiled programs.

JAX writes an entry in place and never over an existing one. Left alone, an entry that a kill or a
full disk cut short would cost every later run a compilation.
"""

import contextlib
import os
import time
from pathlib import Path

import zstandard

_STAMP = "checked"  # Entries that are older than this file are known to be whole.
_UNSYNCED_SECONDS = 120  # A power cut can still tear a file that was written this recently.


def _is_torn(entry: bytes) -> bool:
    if len(entry) < len(zstandard.FRAME_HEADER) or not entry.strip(b"\0"):
        return True
    if not entry.startswith(zstandard.FRAME_HEADER):
        return False  # Another version of JAX may compress in another way.
    decompressor = zstandard.ZstdDecompressor().decompressobj()
    try:
        decompressor.decompress(entry)
    except zstandard.ZstdError:
        return True
    return not decompressor.eof


def remove_torn_entries(folder: Path) -> None:
    """Reads only the entries that were written since the last call, or just before it."""
    stamp = folder / _STAMP
    synced_until = time.time() - _UNSYNCED_SECONDS
    with contextlib.suppress(OSError):  # A missing or read-only cache only costs time.
        checked_until = stamp.stat().st_mtime if stamp.exists() else 0.0
        for path in folder.glob("*-cache"):
            if path.stat().st_mtime >= checked_until and _is_torn(path.read_bytes()):
                path.unlink(missing_ok=True)
        stamp.touch()
        os.utime(stamp, (synced_until, synced_until))
