"""The graph: labelled nodes, the handles by which they reach each other, and resources."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from acmelite.errors import ConfigError
from acmelite.launch import context


class Worker:
    """A node that calls `function(*arguments)`. The program ends when every worker has returned."""

    def __init__(self, function: Callable[..., object], *arguments: object) -> None:
        self.function = function
        self.arguments = arguments


class Service:
    """A node that serves the methods of `constructor(*arguments)`, and calls `close` at the end.

    A `restartable` one is replaced if it dies; its callers get NodeLostError and connect again.
    One that is `on_demand` starts only when somebody connects.
    """

    def __init__(
        self,
        constructor: Callable[..., Any],
        *arguments: object,
        restartable: bool = False,
        on_demand: bool = False,
    ) -> None:
        self.constructor = constructor
        self.arguments = arguments
        self.restartable = restartable
        self.on_demand = on_demand


Node = Worker | Service


def is_restartable(node: Node) -> bool:
    return isinstance(node, Service) and node.restartable


def is_on_demand(node: Node) -> bool:
    return isinstance(node, Service) and node.on_demand


def takes_no_calls(label: str) -> ConfigError:
    return ConfigError(f"{label} is a Worker. Only a Service takes calls.")


@dataclasses.dataclass(frozen=True)
class Resources:
    """A cluster sets `cpus` and `gpus` aside for the node. On one machine, nodes share them all."""

    accelerator: bool = False  # Without it, a node's process can see no GPU or TPU.
    cpus: float = 1
    gpus: float = 0
    near_launcher: bool = False  # On the launching host, if that has the rest.
    host: str | None = None  # The identity of a cluster's host to try first.
    # Environment variables of the node's own process, such as the GPUs that it may see.
    variables: Mapping[str, str] = dataclasses.field(default_factory=dict, hash=False)


@dataclasses.dataclass(frozen=True)
class Handle:
    """Stands for a node. Put it in another node's arguments."""

    label: str

    def connect(self) -> context.Client:
        return context.current().connect(self.label)


class Program:
    """Nodes and their resources, by label. A launcher runs it."""

    def __init__(self) -> None:
        self.nodes: dict[str, Node] = {}
        self.resources: dict[str, Resources] = {}

    def add_node(self, label: str, node: Node, resources: Resources | None = None) -> Handle:
        if label in self.nodes:
            raise ConfigError(f"The program already has a node {label!r}. Choose another label.")
        self.nodes[label] = node
        self.resources[label] = Resources() if resources is None else resources
        return Handle(label)

    def add_group(
        self, label: str, nodes: Sequence[Node], resources: Resources | None = None
    ) -> list[Handle]:
        """Adds the nodes as `label/0`, `label/1` and so on."""
        return [self.add_node(f"{label}/{i}", node, resources) for i, node in enumerate(nodes)]

    def workers(self) -> dict[str, Worker]:
        return {label: node for label, node in self.nodes.items() if isinstance(node, Worker)}
