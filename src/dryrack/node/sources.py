"""ConfigMaps and Secrets, as environments and volumes read them."""

import base64
from collections.abc import Mapping

from dryrack.concurrency import Signal
from dryrack.kube.client import Client
from dryrack.kube.informer import Informer
from dryrack.kube.objects import Key, Obj, dig
from dryrack.kube.pods import all_containers

EVERY_NAMESPACE = ""
UNTRUSTED = "this is a simulated node, attached without this namespace in --trust-namespaces"


class MissingSource(Exception):
    """Something that a pod names is not there, in the kubelet's words."""


class Sources:
    def __init__(self, client: Client, config_maps: Informer, secrets: Mapping[str, Informer]) -> None:
        """`secrets` is by namespace. Pods elsewhere are not trusted, and their Secrets never reach this process."""
        self._client, self._config_maps, self._secrets = client, config_maps, secrets
        self.changed = Signal()
        for informer in (config_maps, *secrets.values()):
            informer.subscribe(self.changed.notify)

    def trusts(self, namespace: str) -> bool:
        return EVERY_NAMESPACE in self._secrets or namespace in self._secrets

    def withholds(self, kind: str, namespace: str) -> bool:
        return kind == "Secret" and not self.trusts(namespace)

    async def await_root_ca(self, namespace: str) -> None:
        await self.changed.within(5, lambda: self._config_maps.get(Key(namespace, "kube-root-ca.crt")))

    async def read(self, kind: str, key: Key, *, optional: bool) -> dict[str, bytes]:
        if self.withholds(kind, key.namespace):
            return {}
        informer = (
            self._secrets.get(key.namespace) or self._secrets[EVERY_NAMESPACE]
            if kind == "Secret"
            else self._config_maps
        )
        # A pod can arrive before the watch delivers what was created just ahead of it.
        obj = informer.get(key) or await self._client.find(informer.resource, key)
        if obj is None and not optional:
            raise MissingSource(f'{kind.lower()} "{key.name}" not found')
        encoded = (obj or {}).get("data" if kind == "Secret" else "binaryData") or {}
        plain = {} if kind == "Secret" else (obj or {}).get("data") or {}
        return {name: base64.b64decode(text) for name, text in encoded.items()} | {
            name: text.encode() for name, text in plain.items()
        }


def uses_secrets(pod: Obj) -> bool:
    volumes, containers = pod["spec"].get("volumes", ()), all_containers(pod)
    projected = [source for volume in volumes for source in dig(volume, "projected", "sources", default=())]
    whole = [entry for container in containers for entry in container.get("envFrom", ())]
    single = [entry.get("valueFrom", {}) for container in containers for entry in container.get("env", ())]
    return any(one.keys() & {"secret", "secretRef", "secretKeyRef"} for one in (*volumes, *projected, *whole, *single))
