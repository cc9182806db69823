"""Guards the node endpoint of attached nodes as a kubelet does: a client certificate, then the cluster's own RBAC."""

import ssl
from collections.abc import Awaitable, Callable
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler

from dryrack.cluster import pki
from dryrack.cluster.folders import ClusterFolder
from dryrack.kube.client import Client
from dryrack.kube.resources import resource_of

_REVIEWS = resource_of("authorization.k8s.io/v1", "SubjectAccessReview")


def gate_tls(folder: ClusterFolder, address: str, client_ca: str) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*pki.self_signed_server(folder.pki, address))
    context.load_verify_locations(cadata=client_ca)
    context.verify_mode = ssl.CERT_REQUIRED
    return context


def authorizer(client: Client) -> Callable[..., Awaitable[Any]]:
    """That authority often signs for every user and node of the cluster, so its word is not enough."""

    @web.middleware
    async def authorize(request: web.Request, handler: Handler) -> web.StreamResponse:
        subject = [pair for part in request.get_extra_info("peercert")["subject"] for pair in part]
        user = next((value for key, value in subject if key == "commonName"), "")
        verb = "get" if request.path.startswith("/containerLogs/") else "create"
        spec = {
            "user": user,
            "groups": [*(value for key, value in subject if key == "organizationName"), "system:authenticated"],
            "resourceAttributes": {"verb": verb, "resource": "nodes", "subresource": "proxy"},
        }
        if not (await client.post(_REVIEWS.path(), {"spec": spec}))["status"]["allowed"]:
            raise web.HTTPForbidden(text=f"Forbidden (user={user}, verb={verb}, resource=nodes, subresource=proxy)")
        return await handler(request)

    return authorize
