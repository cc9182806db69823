"""The kubelet's device manager: what plugins offer, and which pod holds which device."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from msgspec import Struct

from dryrack.driver.view import Grant
from dryrack.kube.objects import Obj, count_of, dig
from dryrack.kube.pods import all_containers, is_sidecar

OUTAGE_GRACE_SECONDS = 300.0


class AllocationError(Exception):
    pass


class DevicePlugin(Protocol):
    def choose(self, free: Sequence[str], count: int) -> Sequence[str]:
        """Which of the free devices to use. May raise AllocationError."""

    def grant(self, resource: str, ids: Sequence[str]) -> Grant:
        """What a container gets with them. May raise AllocationError."""


class Allocation(Struct, frozen=True):
    """One pod's devices. It is stored, so that the pod keeps them across a restart."""

    ids: dict[str, list[str]] = {}  # by resource
    grants: dict[str, Grant] = {}  # by container


@dataclass
class _Offer:
    plugin: DevicePlugin | None
    health: Mapping[str, bool]
    healthy: int
    expiry: asyncio.TimerHandle | None = None


class DeviceManager:
    def __init__(self, on_change: Callable[[], None]) -> None:
        self._on_change = on_change
        self._offers: dict[str, _Offer] = {}
        self.allocations: dict[str, Allocation] = {}  # by pod UID

    def advertise(self, plugin: DevicePlugin, resource: str, health: Mapping[str, bool]) -> None:
        old = self._offers.get(resource)
        if old and old.expiry:
            old.expiry.cancel()
        self._offers[resource] = _Offer(plugin, health, sum(health.values()))
        if not old or old.health != health:
            self._on_change()

    def withdraw(self, plugin: DevicePlugin) -> None:
        """The devices stay in the node's capacity for a while, as unhealthy ones."""
        for resource, offer in self._offers.items():
            if offer.plugin is plugin:
                offer.plugin, offer.health, offer.healthy = None, dict.fromkeys(offer.health, False), 0
                offer.expiry = asyncio.get_running_loop().call_later(OUTAGE_GRACE_SECONDS, self._forget, resource)
                self._on_change()

    def _forget(self, resource: str) -> None:
        del self._offers[resource]
        self._on_change()

    def is_offered(self, resource: str) -> bool:
        return resource in self._offers

    def counts(self) -> dict[str, tuple[int, int]]:
        """Capacity and allocatable, by resource."""
        return {name: (len(offer.health), offer.healthy) for name, offer in self._offers.items()}

    def held(self, resource: str) -> set[str]:
        return {device for allocation in self.allocations.values() for device in allocation.ids.get(resource, ())}

    def allocate(self, pod: Obj) -> Allocation:
        """Choose devices for every container, or none at all. The caller records the result."""
        ids: dict[str, list[str]] = {}
        reusable: dict[str, list[str]] = {}  # an init container is done with its devices when the next one starts
        grants: dict[str, Grant] = {}
        for container in all_containers(pod):
            passes_on = container in pod["spec"].get("initContainers", ()) and not is_sidecar(container)
            limits = dig(container, "resources", "limits", default={})
            for resource in limits:
                count = count_of(limits, resource) if "/" in resource else 0
                if count and (self.is_offered(resource) or self.held(resource)):
                    spare, taken = reusable.setdefault(resource, []), ids.setdefault(resource, [])
                    plugin, fresh = self._choose(resource, count, count - len(spare), taken)
                    chosen = [*spare[:count], *fresh]
                    taken += fresh
                    reusable[resource] = [*spare, *fresh] if passes_on else spare[count:]
                    grants[container["name"]] = grants.get(container["name"], Grant()) | plugin.grant(resource, chosen)
        return Allocation(ids, grants)

    def _choose(self, resource: str, count: int, needed: int, taken: list[str]) -> tuple[DevicePlugin, Sequence[str]]:
        offer = self._offers.get(resource)
        if offer is None:
            raise AllocationError(f"cannot allocate unregistered device {resource}")
        if offer.plugin is None or not offer.healthy:
            raise AllocationError(f"no healthy devices present; cannot allocate unhealthy devices {resource}")
        busy = self.held(resource).union(taken)
        free = [device for device, healthy in offer.health.items() if healthy and device not in busy]
        if len(free) < needed:
            raise AllocationError(
                f"requested number of devices unavailable for {resource}. Requested: {count}, Available: {len(free)}"
            )
        return offer.plugin, offer.plugin.choose(free, needed) if needed > 0 else ()
