"""Which containers run an sshd, by the names under which cluster DNS would know their pods."""

from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING

from dryrack.concurrency import Signal
from dryrack.kube.objects import Obj, key_of, name_of

if TYPE_CHECKING:
    from dryrack.node.instance import Instance

# ssh's ten attempts, a second apart, as the MPI operator configures it; longer here, as a loaded machine needs.
CONNECT_SECONDS = 20


class Logins:
    def __init__(self, services_in: Callable[[Hashable], list[Obj]], changed: Signal) -> None:
        self._services_in, self._changed = services_in, changed
        self._open: dict[str, Instance] = {}

    def set_open(self, instance: "Instance", pod: Obj, is_open: bool) -> None:
        subdomain = pod["spec"].get("subdomain")
        for name in (
            instance.address,
            *([f"{instance.hostname}.{subdomain}.{key_of(pod).namespace}"] if subdomain else []),
        ):
            if is_open:
                self._open[name] = instance
            elif self._open.get(name) is instance:
                del self._open[name]
        self._changed.notify()

    async def reach(self, host: str, origin: Obj) -> "Instance | None":
        await self._changed.within(CONNECT_SECONDS, lambda: self._find(host, origin))
        return self._find(host, origin)

    def _find(self, host: str, origin: Obj) -> "Instance | None":
        """`hostname.subdomain` resolves only through a Service that has the subdomain's name."""
        if host[:1].isdigit() and host in self._open:
            return self._open[host]
        defaults = [host, origin["spec"].get("subdomain", ""), key_of(origin).namespace]
        given = host.partition(".svc")[0].split(".")
        hostname, subdomain, namespace, *extra = given + defaults[len(given) :]
        published = any(name_of(service) == subdomain for service in self._services_in(namespace))
        return self._open.get(f"{hostname}.{subdomain}.{namespace}") if published and not extra else None
