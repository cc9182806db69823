"""The stored description of a cluster."""

import os
from pathlib import Path

import msgspec

from dryrack.cluster.folders import ClusterFolder
from dryrack.config.cluster_file import ClusterSpec
from dryrack.errors import InputError

# Version 2 adds `attachment`. Only a state with one says 2: an earlier release would start a control plane for it.
STATE_VERSION = 2


class Attachment(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    id: str
    cluster: str  # the UID of its kube-system
    taint: bool = True
    trusted_namespaces: tuple[str, ...] = ()
    listen: tuple[str, int] | None = None
    client_ca: str = ""  # in PEM


class State(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    version: int = 1
    spec: ClusterSpec
    api_port: int = 0  # kept, so that copies of the kubeconfig outlive a restart
    metrics_port: int = 0
    attachment: Attachment | None = None


class _Versioned(msgspec.Struct):
    version: int


def load_state(folder: ClusterFolder) -> State | None:
    try:
        stored = folder.state.read_bytes()
        if (version := msgspec.json.decode(stored, type=_Versioned).version) > STATE_VERSION:
            raise InputError(f"{folder.state} has format {version}, from a newer dryrack; upgrade to use this cluster")
        return msgspec.json.decode(stored, type=State)
    except FileNotFoundError:
        return None
    except msgspec.DecodeError as error:
        raise InputError(f"{folder.state} is damaged ({error}); `dryrack down` removes the cluster") from None


def save_state(folder: ClusterFolder, state: State) -> None:
    write_private(
        folder.state,
        msgspec.json.format(msgspec.json.encode(msgspec.structs.replace(state, version=2 if state.attachment else 1))),
    )


def write_private(path: Path, content: bytes) -> None:
    """All or nothing, and readable by the user alone."""
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    with open(partial, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(content)
    partial.replace(path)
