"""Which nodes a run has, what each needs, and which launcher runs them."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

from acmelite import launch
from acmelite.launch.launchers import ray_cluster, ray_launcher
from acmelite.runner.actors.actor import Actor
from acmelite.runner.actors.inference import Inference
from acmelite.runner.actors.stepper import Stepper
from acmelite.runner.evaluation.evaluator import Evaluator
from acmelite.runner.experiment import Experiment, Peers, Start
from acmelite.runner.settings import RunSettings
from acmelite.runner.training.node import learn
from acmelite.runner.training.sharding import Follower
from acmelite.system import host

Say = Callable[[str], None]


@dataclasses.dataclass(frozen=True)
class Site:
    """Where a run takes place."""

    launch: Callable[[launch.Program, launch.Supervision], dict[str, Any]]
    cluster: ray_cluster.Cluster | None = None


@contextlib.contextmanager
def site(settings: RunSettings, groups: int) -> Iterator[Site]:
    if settings.launcher == "ray":
        # As under the local launcher, nodes may outnumber this machine's cores.
        cpus = max(host.cores(), groups + settings.learner_hosts + 2)
        with ray_cluster.connected(settings.ray_address, cpus) as cluster:
            yield Site(lambda *arguments: ray_launcher.run_on(cluster, *arguments), cluster)
    elif settings.launcher == "launchpad":
        yield Site(launch.run_launchpad)
    else:
        yield Site(launch.run_local if settings.run_distributed else launch.run_inline)


def _resources(settings: RunSettings, site: Site) -> dict[str, launch.Resources]:
    """Of every node but the actors."""
    gpus = [each.gpus for each in site.cluster.hosts()] if site.cluster else [0]
    devices, central = settings.learner_devices, settings.inference == "central"
    learner = max(gpus) if isinstance(devices, str) else devices * (sum(gpus) > 0)
    inference = min(sum(gpus) - learner * settings.learner_hosts, 1)
    if central and learner == 1 and not inference:
        learner = inference = 0.5  # The two share one.
    nodes = {"learner": launch.Resources(True, settings.learner_cpus, learner, near_launcher=True)}
    for index in range(1, settings.learner_hosts):
        nodes[f"learner_host/{index}"] = launch.Resources(True, settings.learner_cpus, learner)
    if central:
        nodes["inference"] = launch.Resources(
            inference > 0 or not site.cluster, 1, max(inference, 0)
        )
    if settings.eval_steps:
        nodes["evaluator"] = launch.Resources(cpus=settings.actor_cpus)
    return nodes


def _count_actors(
    settings: RunSettings, groups: int, site: Site, others: dict[str, launch.Resources], say: Say
) -> int:
    """With `auto`, the most that may start."""
    wanted = settings.num_actors
    if not settings.run_distributed:
        ignored = "" if wanted == "auto" else " --num_actors needs it."
        say(f"Running in one process. Add --run_distributed to use every core.{ignored}")
        return 1
    if not isinstance(wanted, str):
        if wanted > groups:
            say(
                f"Using {groups} actors, not {wanted}: an actor runs whole groups, and there are "
                f"{groups}. For more, raise --num_groups, which changes the result."
            )
        return min(wanted, groups)
    if site.cluster and settings.ray_address:
        actors = {str(i): launch.Resources(cpus=settings.actor_cpus) for i in range(groups)}
        seats = site.cluster.seats(others | actors)
        free = site.cluster.free()[0] - sum(resources.cpus for resources in others.values())
        return max(min(sum(bool(seats[i]) for i in actors), int(free / settings.actor_cpus)), 1)
    return min(groups, host.cores()) if settings.inference == "central" else groups


def build(experiment: Experiment, start: Start, site: Site, say: Say) -> launch.Program:
    settings, groups = experiment.settings, experiment.builder.make_rollout().num_groups
    resources = _resources(settings, site)
    count = _count_actors(settings, groups, site, resources, say)
    if site.cluster and settings.ray_address:
        cpus = sum(each.cpus for each in resources.values()) + count * settings.actor_cpus
        experiment = dataclasses.replace(experiment, cluster_cores=max(round(cpus), 1))
    graph, central = launch.Program(), settings.inference == "central"
    code = (Stepper, experiment.environment) if central else (Actor, experiment)
    later = settings.num_actors == "auto" and not central
    actors = graph.add_group(
        "actor",
        [launch.Service(*code, restartable=True, on_demand=later and i > 0) for i in range(count)],
        launch.Resources(cpus=settings.actor_cpus),
    )

    def add(label: str, *code: Any, restartable: bool = True) -> launch.Handle:
        service = launch.Service(*code, restartable=restartable)
        return graph.add_node(label, service, resources[label])

    peers = Peers(
        [add("inference", Inference, experiment, actors)] if central else actors,
        [
            add(f"learner_host/{index}", Follower, experiment, restartable=False)
            for index in range(1, settings.learner_hosts)
        ],
        add("evaluator", Evaluator, experiment) if settings.eval_steps else None,
        count,
    )
    graph.add_node("learner", launch.Worker(learn, experiment, peers, start), resources["learner"])
    return graph
