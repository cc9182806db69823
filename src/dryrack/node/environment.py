"""A container's environment variables, resolved as the kubelet does."""

import os
import re
from collections.abc import Iterable, Mapping

from dryrack.kube.objects import Key, Obj, key_of, name_of
from dryrack.node.downward import field_value, resource_value
from dryrack.node.sources import MissingSource, Sources

_REFERENCE = re.compile(r"\$(\$|\(([^)]*)\))")
_WHOLE_SOURCES = {"configMapRef": "ConfigMap", "secretRef": "Secret"}
_KEY_SOURCES = {"configMapKeyRef": "ConfigMap", "secretKeyRef": "Secret"}


def expand(text: str, variables: Mapping[str, str]) -> str:
    """Replace `$(NAME)`. `$$` is a dollar sign, and an unknown name stays as it is."""
    return _REFERENCE.sub(lambda match: "$" if match[1] == "$" else variables.get(match[2], match[0]), text)


def service_variables(services: Iterable[Obj]) -> dict[str, str]:
    variables: dict[str, str] = {}
    for service in services:
        address, ports = service["spec"].get("clusterIP"), service["spec"].get("ports")
        if address in (None, "", "None") or not ports:
            continue
        prefix = name_of(service).upper().replace("-", "_")
        variables |= {f"{prefix}_SERVICE_HOST": address, f"{prefix}_SERVICE_PORT": str(ports[0]["port"])}
        variables[f"{prefix}_PORT"] = f"{ports[0]['protocol'].lower()}://{address}:{ports[0]['port']}"
        for port in (port for port in ports if port.get("name")):
            variables[f"{prefix}_SERVICE_PORT_{port['name'].upper().replace('-', '_')}"] = str(port["port"])
    return variables


async def resolve_environment(
    pod: Obj,
    container: Obj,
    pod_ip: str,
    allocatable: Mapping[str, str],
    sources: Sources,
    inherited: Mapping[str, str],
) -> dict[str, str]:
    namespace, env = key_of(pod).namespace, dict(inherited)

    async def read(kind: str, reference: Obj) -> dict[str, bytes]:
        return await sources.read(kind, Key(namespace, reference["name"]), optional=reference.get("optional", False))

    for entry in container.get("envFrom", ()):
        for field in _WHOLE_SOURCES.keys() & entry.keys():
            values = await read(_WHOLE_SOURCES[field], entry[field])
            env |= {entry.get("prefix", "") + name: os.fsdecode(value) for name, value in values.items()}
    for entry in container.get("env", ()):
        origin: Obj = entry.get("valueFrom") or {"": None}
        field, reference = next(iter(origin.items()))
        if field == "fieldRef":
            env[entry["name"]] = field_value(pod, reference["fieldPath"], pod_ip)
        elif field == "resourceFieldRef":
            env[entry["name"]] = resource_value(pod, container["name"], reference, allocatable)
        elif kind := _KEY_SOURCES.get(field):
            if (value := (await read(kind, reference)).get(reference["key"])) is not None:
                env[entry["name"]] = os.fsdecode(value)
            elif not reference.get("optional") and not sources.withholds(kind, namespace):
                raise MissingSource(f"couldn't find key {reference['key']} in {kind} {namespace}/{reference['name']}")
        elif field:
            raise MissingSource(f"dryrack does not simulate valueFrom.{field}")
        else:
            env[entry["name"]] = expand(entry.get("value", ""), env)
    return env
