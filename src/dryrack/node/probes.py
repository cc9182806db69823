"""Probes and lifecycle hooks."""

import asyncio
import re
import signal
import socket
import ssl
from collections.abc import AsyncIterator, Sequence
from contextlib import closing
from functools import cache
from typing import TYPE_CHECKING
from urllib.parse import quote

from dryrack.kube.objects import Obj
from dryrack.node.instance import Instance
from dryrack.node.streams import Capture, StartFailure, Streams

if TYPE_CHECKING:
    from dryrack.node.container import Container

_NETWORK_ACTIONS = ("httpGet", "tcpSocket", "grpc")
_MOST_BODY_BYTES = 10240


def network_probes(container: Obj) -> dict[str, str]:
    """The action of each, by the probe's kind."""
    kinds = ("startupProbe", "readinessProbe", "livenessProbe")
    return {kind: action for kind in kinds for action in _NETWORK_ACTIONS if action in container.get(kind, ())}


def why_not_run(container: "Container", action: str) -> str:
    return "dryrack runs no grpc probes" if action == "grpc" else "the container only idles" if container.idles else ""


async def run_action(container: "Container", action: Obj, timeout: float | None = None) -> str | None:
    """Why a probe or hook failed; None if it succeeded."""
    assert container.instance
    if container.is_bystander:
        return None
    if "sleep" in action:
        await asyncio.sleep(action["sleep"]["seconds"])
    if "exec" in action:
        return await _run(container.instance, action["exec"].get("command", ()), timeout)
    kind = next((kind for kind in _NETWORK_ACTIONS if kind in action), None)
    if not kind or why_not_run(container, kind) or (kind == "tcpSocket" and container.instance.accepts_logins):
        return None
    return await _reach(container, action[kind], timeout, is_http=kind == "httpGet")


async def _reach(container: "Container", target: Obj, timeout: float | None, *, is_http: bool) -> str | None:
    worker, named = (
        container.worker,
        {port.get("name"): port["containerPort"] for port in container.spec.get("ports", ())},
    )
    if not isinstance(port := named.get(target["port"], target["port"]), int):
        return f'port "{port}" not found'
    host, network = target.get("host") or worker.ip, worker.runtime.network
    try:
        async with asyncio.timeout(timeout):
            if host == worker.ip == worker.runtime.addresses.host:
                connection = await network.dial_loopback(worker.network_address, port)
            else:
                connection = await network.dial(host, port)
            if is_http:
                return await _get(connection, target, f"{host}:{port}")
            connection.close()
            return None
    except TimeoutError:
        return f"dial tcp {host}:{port}: context deadline exceeded"
    except (OSError, ValueError) as error:
        cause = "connect: connection refused" if isinstance(error, ConnectionRefusedError) else error
        return f"dial tcp {host}:{port}: {cause}"


async def _get(connection: socket.socket, target: Obj, authority: str) -> str | None:
    """Only the status line matters, and aiohttp cannot take over a socket that is connected already."""
    tls = _trusting_tls() if target.get("scheme") == "HTTPS" else None
    reader, writer = await asyncio.open_connection(sock=connection, ssl=tls, server_hostname="" if tls else None)
    with closing(writer):
        headers = {"Host": authority, "User-Agent": "kube-probe/1.34", "Accept": "*/*", "Connection": "close"}
        headers |= {
            header["name"].title(): " ".join(header["value"].split()) for header in target.get("httpHeaders", ())
        }
        path = quote("/" + target.get("path", "").removeprefix("/"), safe="/?&=%:+,;@")
        lines = [f"GET {path} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items()), "", ""]
        writer.write("\r\n".join(lines).encode())
        if not (status := re.match(rb"HTTP/1\.\d (\d{3})", await reader.readline())):
            return "malformed HTTP response"
        await reader.read(_MOST_BODY_BYTES)
    return None if 200 <= int(status[1]) < 400 else f"HTTP probe failed with statuscode: {int(status[1])}"


@cache
def _trusting_tls() -> ssl.SSLContext:
    """A kubelet does not check a pod's certificate."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


async def _run(instance: Instance, argv: Sequence[str], timeout: float | None) -> str | None:
    output = Capture()
    try:
        command = await instance.start(argv, Streams(output, output))
    except StartFailure as failure:
        return str(failure)
    try:
        code = await asyncio.wait_for(command.wait(), timeout)
    except TimeoutError:
        return f'command timed out: "{" ".join(argv)}" timed out after {timeout:g}s'
    finally:
        command.signal(signal.SIGKILL)
    return (str(output).strip() or f"exit code {code}") if code else None


async def probe_results(container: "Container", probe: Obj, delay: float) -> AsyncIterator[tuple[str | None, bool]]:
    """Each attempt's failure, if any, and whether that outcome has now been seen often enough to count."""
    await asyncio.sleep(delay)
    streak, failed_before = 0, None
    while True:
        failure = await run_action(container, probe, probe["timeoutSeconds"])
        streak, failed_before = streak + 1 if bool(failure) == failed_before else 1, bool(failure)
        yield failure, streak >= probe["failureThreshold" if failure else "successThreshold"]
        await asyncio.sleep(probe["periodSeconds"])
