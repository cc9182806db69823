"""The keys in the forms that their users want: kubeconfigs and TLS contexts."""

import base64
import json
import ssl
from pathlib import Path

from dryrack.cluster.folders import ClusterFolder


def encoded(path: Path) -> str:
    return base64.b64encode(path.read_bytes()).decode()


def kubeconfig(folder: ClusterFolder, server: str) -> bytes:
    """It holds its keys, so a copy works anywhere on this machine."""
    name = f"dryrack-{folder.name}"
    return _as_kubeconfig(
        {
            "clusters": [
                {
                    "name": name,
                    "cluster": {"server": server, "certificate-authority-data": encoded(folder.pki / "ca.crt")},
                }
            ],
            "users": [{"name": name, "user": _user(folder, "admin")}],
            "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
            "current-context": name,
        }
    )


def webhook_kubeconfig(folder: ClusterFolder, address: str) -> bytes:
    """What the API server shows to our webhooks, and to no one else's."""
    return _as_kubeconfig({"users": [{"name": address, "user": _user(folder, "endpoint-client")}]})


def client_tls(folder: ClusterFolder) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=folder.pki / "ca.crt")
    context.load_cert_chain(folder.pki / "admin.crt", folder.pki / "admin.key")
    return context


def endpoint_tls(folder: ClusterFolder) -> ssl.SSLContext:
    """Whoever passes this handshake can run commands in pods."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder.pki / "endpoint.crt", folder.pki / "endpoint.key")
    context.load_verify_locations(folder.pki / "endpoint-ca.crt")
    context.verify_mode = ssl.CERT_REQUIRED
    return context


def _user(folder: ClusterFolder, name: str) -> dict[str, str]:
    return {
        "client-certificate-data": encoded(folder.pki / f"{name}.crt"),
        "client-key-data": encoded(folder.pki / f"{name}.key"),
    }


def _as_kubeconfig(content: dict[str, object]) -> bytes:
    return json.dumps({"apiVersion": "v1", "kind": "Config", **content}, indent=2).encode() + b"\n"
