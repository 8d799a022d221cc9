"""Rules for when a table admits inserts and samples. The table keeps the counts.

Each bounds the *surplus*, `inserts * samples_per_insert - samples`: the samples still owed.
"""

import dataclasses
import math
from fractions import Fraction

from acmelite.errors import ConfigError

__all__ = ["MinSize", "Queue", "SampleToInsertRatio", "Stack"]


@dataclasses.dataclass(frozen=True)
class RateLimiter:
    """Keeps the surplus from `min_diff` to `max_diff`, once the table has its minimum size."""

    samples_per_insert: float
    min_size_to_sample: int
    min_diff: float
    max_diff: float

    def __post_init__(self) -> None:
        if not self.min_size_to_sample >= 1:
            raise ConfigError(
                f"min_size_to_sample={self.min_size_to_sample} is not valid. It must be 1 or more."
            )

    def can_insert(self, count: int, size: int, inserts: int, samples: int) -> bool:
        if size + count <= self.min_size_to_sample:
            return True
        return (inserts + count) * self.samples_per_insert - samples <= self.max_diff

    def can_sample(self, count: int, size: int, inserts: int, samples: int) -> bool:
        if size < self.min_size_to_sample:
            return False
        return inserts * self.samples_per_insert - samples - count >= self.min_diff

    def can_deadlock(self, batch_size: int) -> bool:
        """Whether some surplus admits neither one insert nor a whole batch."""
        if math.isinf(self.max_diff) or math.isinf(self.min_diff):
            return False
        ratio = Fraction(self.samples_per_insert)
        # A surplus above `low` blocks inserts, and one below `high` blocks batches.
        low = Fraction(self.max_diff) - ratio
        high = Fraction(self.min_diff) + batch_size
        if ratio.denominator > 1024:  # The surplus is rounded, so it needs a margin.
            return high - low > -1e-3
        # The surplus is always a multiple of this spacing.
        spacing = Fraction(math.gcd(ratio.numerator, batch_size), ratio.denominator)
        first_above_low = (low // spacing + 1) * spacing
        return first_above_low < high

    def least_buffer(self, batch_size: int) -> int:
        """The smallest `error_buffer` that is sure to let `batch_size` make progress."""
        ratio = self.samples_per_insert
        return max(math.floor((batch_size + ratio) / 2) + 1, math.ceil(ratio))

    def advice(self, batch_size: int) -> str:
        """What to change if `can_deadlock`."""
        return f"Raise error_buffer to {self.least_buffer(batch_size)} or more."


class SampleToInsertRatio(RateLimiter):
    """Keeps the surplus within `error_buffer` of `samples_per_insert * min_size_to_sample`.

    A pair as `error_buffer` gives the lower and upper bounds directly.
    """

    def __init__(
        self,
        samples_per_insert: float,
        min_size_to_sample: int,
        error_buffer: float | tuple[float, float],
    ) -> None:
        if not 0 < samples_per_insert < math.inf:
            raise ConfigError(
                f"samples_per_insert={samples_per_insert} is not valid. It must be above 0."
            )
        offset = samples_per_insert * min_size_to_sample
        if isinstance(error_buffer, (tuple, list)):
            low, high = error_buffer
            window = high - low
        else:
            low, high = offset - error_buffer, offset + error_buffer
            window = 2 * error_buffer
        super().__init__(samples_per_insert, min_size_to_sample, low, high)
        least = max(1.0, samples_per_insert)
        if not window >= 2 * least:
            raise ConfigError(
                f"error_buffer={error_buffer} is too small: one insert or one sample could block "
                f"for ever. Give {least:g} or more, or bounds at least {2 * least:g} apart."
            )
        if low > offset:
            raise ConfigError(
                f"error_buffer={error_buffer} has a lower bound above samples_per_insert * "
                f"min_size_to_sample. Lower that bound to {offset:g} or less."
            )

    @classmethod
    def for_batches(
        cls, samples_per_insert: float, min_size_to_sample: int, batch_size: int, inserts_ahead: int
    ) -> "SampleToInsertRatio":
        """Derives the buffer: one batch below the target, and `inserts_ahead` items above it."""
        offset = samples_per_insert * min_size_to_sample
        ahead = samples_per_insert * max(inserts_ahead, 2) + 1
        return cls(samples_per_insert, min_size_to_sample, (offset - batch_size, offset + ahead))


class MinSize(RateLimiter):
    """Blocks only sampling, until the table holds `min_size_to_sample` items."""

    def __init__(self, min_size_to_sample: int) -> None:
        super().__init__(1.0, min_size_to_sample, -math.inf, math.inf)


class Queue(RateLimiter):
    """One sample per insert, at most `size` apart. Use it with Fifo and max_times_sampled=1."""

    def __init__(self, size: int) -> None:
        if not size >= 1:
            raise ConfigError(f"size={size} is not valid. It must be 1 or more.")
        super().__init__(1.0, 1, 0, size)

    def advice(self, batch_size: int) -> str:
        return f"Raise the limiter's size to {batch_size} or more."


class Stack(Queue):
    """The limits of `Queue`. Use it with Lifo and max_times_sampled=1."""
