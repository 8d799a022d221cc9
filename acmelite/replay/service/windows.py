"""Decompresses long runs of consecutive steps straight into a batch, with no copy between."""

from collections.abc import Sequence

import numpy as np
import zstandard

from acmelite.replay.frames import CompressedFrames


class WindowFrames(CompressedFrames):
    """For observations that are one array, and addresses whose rows are consecutive steps."""

    def _gather(self, addresses: Sequence[np.ndarray], targets: list[list[np.ndarray]]) -> None:
        (windows,) = addresses
        ((batch,),) = targets
        page_of, step_of = np.divmod(windows, self._page_steps)
        begins_page = step_of == 0
        begins_page[:, 0] = True
        rows = batch.reshape(len(batch), -1).view(np.uint8)

        def decompress(start: int, stop: int) -> None:
            decompressor = zstandard.ZstdDecompressor()
            skipped = np.empty(self._page_bytes, np.uint8)
            for item in range(start, stop):
                pages = self._take(page_of[item, begins_page[item]])
                reader = decompressor.stream_reader(b"".join(pages), read_across_frames=True)
                if step_of[item, 0]:
                    reader.readinto(skipped[: step_of[item, 0] * self._step_bytes].data)
                if reader.readinto(rows[item].data) != rows[item].nbytes:
                    raise ValueError("Compressed steps do not have the size of their pages.")

        self._in_parts(decompress, len(batch), batch.nbytes)
