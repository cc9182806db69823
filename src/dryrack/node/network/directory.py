"""What Services and their EndpointSlices say: where a Service's port leads, and what a name stands for."""

import re
from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple

from dryrack.kube.objects import Key, Obj, dig, key_of, labels_of

ZONE = "cluster.local"


class Record(NamedTuple):
    type: str
    data: str  # as in a zone file


def service_of(endpoint_slice: Obj) -> Key:
    return Key(key_of(endpoint_slice).namespace, labels_of(endpoint_slice).get("kubernetes.io/service-name", ""))


def cluster_ip(service: Obj) -> str:
    return "" if (address := service["spec"].get("clusterIP", "")) == "None" else str(address)


class Directory:
    def __init__(self, service: Callable[[Key], Obj | None], slices_of: Callable[[Hashable], list[Obj]]) -> None:
        self.service, self._slices_of = service, slices_of

    def backends(self, key: Key, port_name: str) -> list[tuple[str, int]]:
        return [
            (endpoint["addresses"][0], port["port"])
            for endpoint, ports in self._ready(key)
            for port in ports
            if port.get("name", "") == port_name and "port" in port
        ]

    def records(self, name: str) -> list[Record] | None:
        """Of every type; None if there is no such name."""
        match name.lower().removesuffix(f".{ZONE}.").split("."):
            case [dashed, _, "pod"] if re.fullmatch(r"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)(-|$)){4}", dashed):
                return [Record("A", dashed.rstrip("-").replace("-", "."))]
            case [*prefix, service_name, namespace, "svc"] if service := self.service(Key(namespace, service_name)):
                return list(dict.fromkeys(self._records(service, prefix))) or None
        return None

    def _records(self, service: Obj, prefix: list[str]) -> Iterator[Record]:
        key, spec, address = key_of(service), service["spec"], cluster_ip(service)
        own = f"{key.name}.{key.namespace}.svc.{ZONE}."
        if spec.get("type") == "ExternalName":
            yield from [Record("CNAME", spec["externalName"].rstrip(".") + ".")] * (not prefix)
        elif address and not prefix:
            yield Record("A", address)
        elif address and len(prefix) == 2:
            yield from (Record("SRV", f"0 100 {port['port']} {own}") for port in _named(spec["ports"], prefix))
        else:
            for endpoint, ports in self._ready(key):
                host = endpoint.get("hostname") or endpoint["addresses"][0].replace(".", "-")
                yield from [Record("A", endpoint["addresses"][0])] * (prefix in ([], [host]))
                yield from (Record("SRV", f"0 100 {port['port']} {host}.{own}") for port in _named(ports, prefix))

    def _ready(self, key: Key) -> Iterator[tuple[Obj, list[Obj]]]:
        for one in (one for one in self._slices_of(key) if one["addressType"] == "IPv4"):
            for endpoint in one.get("endpoints") or ():
                if dig(endpoint, "conditions", "ready", default=True):
                    yield endpoint, one.get("ports") or []


def _named(ports: list[Obj], prefix: list[str]) -> list[Obj]:
    return [port for port in ports if prefix == [f"_{port.get('name')}", f"_{port['protocol'].lower()}"]]
