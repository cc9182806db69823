"""The control plane that a simulation stands on: one of its own, or the user's."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from ssl import SSLContext
from typing import Any, Protocol

from dryrack.concurrency import Tasks
from dryrack.config.cluster_file import ClusterSpec
from dryrack.kube.client import Client, Connection
from dryrack.kube.informer import Informer, Informers
from dryrack.kube.resources import Resource
from dryrack.node.addresses import Addresses
from dryrack.stack.addon import Role
from dryrack.stack.manifests import Manifests


class Ground(Protocol):
    connection: Connection
    role: Role
    attachment_id: str | None
    grace_seconds: int  # for which it lets a node be silent
    addresses: Addresses
    endpoint: tuple[str, int] | None
    filters: Mapping[Resource, Mapping[str, str]]  # for the informers
    warnings: list[str]

    async def open(self, client: Client, tasks: Tasks, spec: ClusterSpec) -> None:
        """Returns when the API server answers, and has the stack's kinds."""

    def adapted(self, spec: ClusterSpec) -> ClusterSpec:
        """What is really built when the user asks for that."""

    def manifests(self, spec: ClusterSpec) -> Manifests: ...

    async def install(self, client: Client, manifests: Manifests) -> None: ...

    async def ready(self, client: Client) -> None:
        """Returns when pods can be made."""

    async def secrets(self, client: Client, informers: Informers, tasks: Tasks) -> Mapping[str, Informer]: ...

    def guards(self, client: Client) -> tuple[SSLContext, Sequence[Callable[..., Awaitable[Any]]]]:
        """What protects the node endpoint: its TLS, and its middlewares."""
