"""The steps that a writer holds, and the references to them of which items are made."""

import collections
import dataclasses
import functools
import operator
from collections.abc import Sequence

import numpy as np

from acmelite.errors import ConfigError
from acmelite.replay.service.forms import PageKind, Selection

_ONE_STEP = Selection(reach=1, picks=None, is_squeezed=True)


@functools.cache
def _consecutive(step_count: int) -> Selection:
    return Selection(step_count, picks=None, is_squeezed=False)


@dataclasses.dataclass
class Clock:
    """Where a writer stands. Its steps count from 0, through all of its episodes."""

    num_keep_alive_refs: int
    first_step: int = 0  # Of the history.
    end_step: int = 0  # One past the latest, which may be a partial step.

    @property
    def oldest_step(self) -> int:
        """The earliest that a new item may read."""
        return max(self.first_step, self.end_step - self.num_keep_alive_refs)


@dataclasses.dataclass(slots=True)
class Page:
    steps: np.ndarray  # [page_steps, ...] Zeros where the column has no value, or none yet.
    step_count: int = 0  # Up to the latest value.
    sent_count: int = 0  # What `step_count` was when the page was last sent,
    sent_on: int = 0  # and on which of the session's connections.


class ColumnHistory:
    """One leaf of a writer's steps, since the episode began.

    Index it as a list, with a number, a slice or a list of numbers, to get a `TrajectoryColumn`.
    """

    def __init__(self, number: int, name: str, example: np.ndarray, clock: Clock) -> None:
        self.number = number
        self.name = name
        self.clock = clock
        self.dtype = example.dtype
        self.shape = example.shape
        self.kind = PageKind.for_steps(example, clock.num_keep_alive_refs)
        self._page_steps = self.kind.page_steps
        self.pages: dict[int, Page] = {}  # By index, the oldest first.
        self.end_step = 0  # One past the latest step that has a value.
        self._gaps: collections.deque[range] = collections.deque()  # Steps without a value.

    def __len__(self) -> int:
        return self.clock.end_step - self.clock.first_step

    def write(self, step: int, value: np.ndarray | np.generic) -> bool:
        """Returns whether the value began a page."""
        if step > self.end_step:
            self._gaps.append(range(self.end_step, step))
        index, offset = divmod(step, self._page_steps)
        page = self.pages.get(index)
        is_new_page = page is None
        if page is None:
            page = self._begin_page(index)
        page.steps[offset] = value
        page.step_count = offset + 1
        self.end_step = step + 1
        return is_new_page

    def _begin_page(self, index: int) -> Page:
        # A leaf that picks steps on both sides of a gap also names the pages within the gap.
        first = max(self.end_step, self.clock.oldest_step) // self._page_steps
        for blank in range(min(first, index), index + 1):
            if blank not in self.pages:
                self.pages[blank] = Page(np.zeros((self._page_steps, *self.shape), self.dtype))
        return self.pages[index]

    def forget(self, oldest_step: int) -> None:
        """Drops the pages that end before that step."""
        oldest_index = oldest_step // self.kind.page_steps
        while self.pages and (index := next(iter(self.pages))) < oldest_index:
            del self.pages[index]
        while self._gaps and self._gaps[0].stop <= self.clock.oldest_step:
            self._gaps.popleft()

    def __getitem__(self, index: int | slice | Sequence[int]) -> "TrajectoryColumn":
        history = range(self.clock.first_step, self.clock.end_step)
        try:
            if isinstance(index, slice):
                steps: Sequence[int] = history[index]
                # A list would give fewer steps than were asked for, and so a shorter item.
                count = len(history)
                if not steps or -(index.start or 0) > count or (index.stop or 0) > count:
                    raise IndexError
            elif isinstance(index, (int, np.integer)):
                step = history[index]
                return self._column((step,), step, _ONE_STEP)
            else:
                steps = [history[operator.index(each)] for each in index]
                if not steps:
                    raise IndexError
        except IndexError:
            raise _OutOfHistoryError(
                f"{self.name} has {len(history)} steps, which is too few for the index {index}. "
                "Look at writer.episode_steps first."
            ) from None
        if isinstance(steps, range) and steps.step == 1:
            return self._column(steps, steps.start, _consecutive(len(steps)))
        start = min(steps)
        picks = tuple(step - start for step in steps)
        return self._column(steps, start, Selection(max(picks) + 1, picks, False))

    def _column(self, steps: Sequence[int], start: int, selection: Selection) -> "TrajectoryColumn":
        clock = self.clock
        if clock.end_step - start > clock.num_keep_alive_refs:
            self.check_alive(start)
        stop = start + selection.reach
        is_missing = stop > self.end_step
        for gap in self._gaps:
            if gap.start < stop and start < gap.stop:
                is_missing = is_missing or any(step in gap for step in steps)
        if is_missing:
            raise ConfigError(
                f"{self.name} was not appended at each of these steps. Take steps that have it."
            )
        return TrajectoryColumn(self, start, selection)

    def check_alive(self, step: int) -> None:
        if step < self.clock.first_step:
            raise ConfigError(
                f"These steps of {self.name} belong to an episode that has ended. Give "
                "end_episode clear_buffers=False to keep them."
            )
        steps_back = self.clock.end_step - step
        if steps_back > self.clock.num_keep_alive_refs:
            raise ConfigError(
                f"This reaches {steps_back} steps back in {self.name}, and the writer keeps "
                f"{self.clock.num_keep_alive_refs}. Raise num_keep_alive_refs to {steps_back}."
            )


class _OutOfHistoryError(ConfigError, IndexError):
    """As an IndexError, it also ends a loop over a history."""


@dataclasses.dataclass(slots=True)
class TrajectoryColumn:
    """Some steps of a `ColumnHistory`, to be a leaf of an item. It copies none of them."""

    history: ColumnHistory
    start: int
    selection: Selection

    def numpy(self) -> np.ndarray:
        """A copy of the steps, as a sample would have them."""
        self.history.check_alive(self.start)
        reach, picks, is_squeezed = self.selection
        values = []
        for step in range(reach) if picks is None else picks:
            index, offset = divmod(self.start + step, self.history.kind.page_steps)
            values.append(self.history.pages[index].steps[offset])
        return np.array(values[0] if is_squeezed else values)
