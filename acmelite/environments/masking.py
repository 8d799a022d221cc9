"""Finds an environment's action masks, and puts each beside its observation."""

import abc
import contextlib
import operator
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from acmelite import masks, specs, trees
from acmelite.environments import normalizers
from acmelite.environments.base import (
    EnvironmentFactory,
    MaskSource,
    NormalizerStates,
    VectorEnvironment,
    VectorStep,
)
from acmelite.errors import SpecError
from acmelite.experience import MaskedObservation
from acmelite.system import activity
from acmelite.trees import Tree


def _find_source(environment: VectorEnvironment) -> MaskSource | None:
    """It may reset the environment, so give it one that is not used afterwards."""
    spec = environment.spec
    if not masks.choice_counts(spec.action):
        return None
    if masks.is_in(spec.observation):
        return MaskSource.OBSERVATION
    if environment.has_mask_method():
        return MaskSource.METHOD
    # If the reset fails, it will again in the run, which shows the traceback.
    environment.try_advance(specs.zeros(spec.action, 1), {0: 0})
    return MaskSource.INFO if masks.KEY in environment.latest_info(0) else None


class _Masked(VectorEnvironment):
    """The environments of `inner`, whose observations become `MaskedObservation`s."""

    def __init__(self, inner: VectorEnvironment, source: MaskSource, indices: range) -> None:
        self._inner = inner
        self._source = source
        self._indices = indices
        self._reader = masks.Reader(inner.spec.action)
        self.spec = inner.spec.with_action_mask()
        self._latest_masks = self._all_legal()

    def _all_legal(self) -> np.ndarray:
        return np.ones((len(self._indices), self._reader.size), bool)

    def _given_masks(self, observation: Tree, rows: Sequence[int]) -> list[Tree]:
        if self._source is MaskSource.METHOD:
            with activity.doing(f"calling {masks.METHOD}()"):
                return self._inner.call_mask_method(rows)
        if self._source is MaskSource.INFO:
            return [self._inner.latest_info(row).get(masks.KEY) for row in rows]
        entries = observation[masks.KEY]
        by_row = (trees.map_leaves(operator.itemgetter(row), entries) for row in rows)
        return [self._reader.newest(entry) for entry in by_row]

    def advance(
        self, actions: Tree, resets: Mapping[int, int | None], idle: Collection[int] = ()
    ) -> VectorStep:
        step = self._inner.advance(actions, resets, idle)
        # Nothing is chosen in a terminal state, and nothing is bootstrapped from it.
        is_terminal = step.last & (step.discount == 0)
        rows = [row for row in np.flatnonzero(~is_terminal).tolist() if row not in idle]
        legal = self._all_legal()
        for row, given in zip(rows, self._given_masks(step.observation, rows), strict=True):
            try:
                legal[row] = self._reader.read(given, is_last=bool(step.last[row]))
            except SpecError as error:
                raise SpecError(
                    f"Environment {self._indices[row]} gives action masks {self._source.value}. "
                    f"{error}"
                ) from None
        self._latest_masks = legal
        return step._replace(observation=MaskedObservation(step.observation, legal))

    def save_states(self) -> list[Tree] | None:
        """With each one's mask, as a restored environment gives no info."""
        states = self._inner.save_states()
        return None if states is None else list(zip(states, self._latest_masks, strict=True))

    def restore_states(self, states: Sequence[Tree]) -> Tree:
        observation = self._inner.restore_states([state for state, _ in states])
        self._latest_masks = np.array([mask for _, mask in states])
        return MaskedObservation(observation, self._latest_masks)

    def find_normalizers(self) -> list[normalizers.Normalizer]:
        return self._inner.find_normalizers()

    def save_normalizers(self) -> NormalizerStates | None:
        return self._inner.save_normalizers()

    def close(self) -> None:
        self._inner.close()


class MaskingFactory(EnvironmentFactory):
    """Makes Python environments. It learns from a spare one whether they have action masks."""

    _has_looked = False

    @abc.abstractmethod
    def create_unmasked(self, indices: range) -> VectorEnvironment: ...

    def read_spec(self) -> specs.EnvironmentSpec:
        with contextlib.closing(self.create_unmasked(range(1))) as spare:
            self.mask_source = _find_source(spare)
        self._has_looked = True
        is_masked = self.uses_action_masks and self.mask_source is not None
        return spare.spec.with_action_mask() if is_masked else spare.spec

    def create(self, indices: range, threads: int = 1) -> VectorEnvironment:
        if self.uses_action_masks and not self._has_looked:
            self.read_spec()
        environments = self.create_unmasked(indices)
        if self.uses_action_masks and self.mask_source is not None:
            return _Masked(environments, self.mask_source, indices)
        return environments
