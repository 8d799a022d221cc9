"""What an actor does whether its environments are stepped from Python or compiled."""

from collections.abc import Sequence

from acmelite import launch
from acmelite.replay import frames, pages
from acmelite.runner.experiment import Experiment
from acmelite.runner.replay_nodes.shards import Shards
from acmelite.runner.storage import identity
from acmelite.trees import Tree


class BaseActor:
    def __init__(self, experiment: Experiment, shards: Sequence[launch.Handle]) -> None:
        self._rollout = experiment.builder.make_rollout()
        self._shards = Shards(shards)
        # The version and the parameters are one value, as another thread may replace them.
        self._offered: tuple[int, Tree] = (-1, None)
        is_on_cluster = experiment.cluster_cores is not None
        self._host_difference = identity.foreign(experiment.config) if is_on_cluster else None

    def offer(self, version: int, params: Tree) -> None:
        """Newer parameters for the unrolls that have not started. Only the free schedule does."""
        self._offered = (version, params)

    def _newest(self, version: int, params: Tree) -> tuple[int, Tree]:
        """The version and parameters of a request, unless newer ones have been offered."""
        offered_version, offered_params = self._offered
        if offered_version > version:
            return offered_version, offered_params
        return version, params

    def _compressed(self, index: int, observation: Tree) -> frames.Pages:
        """A group's observations as replay's pages. If there are shards, they go there."""
        compressed = frames.compress(pages.paginated(observation, self._rollout.unroll_length))
        return self._shards.put(index, compressed) if self._shards.count else compressed
