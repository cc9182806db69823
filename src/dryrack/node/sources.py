"""ConfigMaps and Secrets, as environments and volumes read them."""

import base64

from dryrack.concurrency import Signal
from dryrack.kube.client import Client
from dryrack.kube.informer import Informer
from dryrack.kube.objects import Key


class MissingSource(Exception):
    """Something that a pod names is not there, in the kubelet's words."""


class Sources:
    def __init__(self, client: Client, config_maps: Informer, secrets: Informer) -> None:
        self._client = client
        self._informers = {"ConfigMap": config_maps, "Secret": secrets}
        self.changed = Signal()
        for informer in self._informers.values():
            informer.subscribe(self.changed.notify)

    async def await_root_ca(self, namespace: str) -> None:
        await self.changed.within(5, lambda: self._informers["ConfigMap"].get(Key(namespace, "kube-root-ca.crt")))

    async def read(self, kind: str, key: Key, *, optional: bool) -> dict[str, bytes]:
        informer = self._informers[kind]
        # A pod can arrive before the watch delivers what was created just ahead of it.
        obj = informer.get(key) or await self._client.find(informer.resource, key)
        if obj is None and not optional:
            raise MissingSource(f'{kind.lower()} "{key.name}" not found')
        encoded = (obj or {}).get("data" if kind == "Secret" else "binaryData") or {}
        plain = {} if kind == "Secret" else (obj or {}).get("data") or {}
        return {name: base64.b64decode(text) for name, text in encoded.items()} | {
            name: text.encode() for name, text in plain.items()
        }
