"""The HTTPS server that stands in for every simulated node's kubelet port."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from aiohttp import web

from dryrack.concurrency import Tasks
from dryrack.kube.objects import Key, dig, parse_timestamp
from dryrack.node.container import Container
from dryrack.node.endpoint.port_forward import forward_ports
from dryrack.node.endpoint.session import RESIZE, STDERR, STDIN, STDOUT, serve_session
from dryrack.node.endpoint.spdy_channels import SpdyChannels
from dryrack.node.endpoint.websocket import WebSocketChannels
from dryrack.node.instance import Instance
from dryrack.node.kubelet import Kubelet
from dryrack.node.logs import LogQuery
from dryrack.node.pod_worker import PodWorker
from dryrack.node.streams import Streams, Terminal

_CONTAINER = "{namespace}/{pod}/{container}"


class NodeEndpoint:
    def __init__(self, kubelet: Kubelet) -> None:
        self._kubelet = kubelet

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get(f"/containerLogs/{_CONTAINER}", self._logs),
            web.route("*", f"/exec/{_CONTAINER}", self._exec),
            web.route("*", f"/attach/{_CONTAINER}", self._attach),
            web.route("*", "/portForward/{namespace}/{pod}", self._port_forward),
        ]

    def _worker(self, request: web.Request) -> PodWorker:
        if worker := self._kubelet.worker(Key(request.match_info["namespace"], request.match_info["pod"])):
            return worker
        raise web.HTTPNotFound(text=f'pod "{request.match_info["pod"]}" does not exist')

    def _container(self, request: web.Request) -> Container:
        name = request.match_info["container"]
        if container := next((one for one in self._worker(request).containers if one.name == name), None):
            return container
        raise web.HTTPNotFound(text=f'container "{name}" not found in pod "{request.match_info["pod"]}"')

    def _running(self, request: web.Request) -> tuple[Container, Instance]:
        container = self._container(request)
        if container.instance is None:
            raise web.HTTPInternalServerError(text=f'container not found ("{container.name}")')
        return container, container.instance

    async def _logs(self, request: web.Request) -> web.StreamResponse:
        container, query = self._container(request), request.query
        where = f'container "{container.name}" in pod "{request.match_info["pod"]}"'
        log = container.previous_log if query.get("previous") == "true" else container.log
        if log is None:
            raise web.HTTPBadRequest(text=f"previous terminated {where} not found")
        if not container.has_run:
            raise web.HTTPBadRequest(text=f"{where} is waiting to start: {dig(container.state, 'waiting', 'reason')}")
        since = parse_timestamp(query["sinceTime"]) if "sinceTime" in query else 0
        wanted = LogQuery(
            follow=query.get("follow") == "true",
            tail=int(query["tailLines"]) if "tailLines" in query else None,
            since=time.time() - int(query["sinceSeconds"]) if "sinceSeconds" in query else since,
            timestamps=query.get("timestamps") == "true",
        )
        response, allowance = (
            web.StreamResponse(headers={"Content-Type": "text/plain"}),
            int(query.get("limitBytes", 1 << 62)),
        )
        with suppress(ConnectionError):
            await response.prepare(request)
            async for data in log.read(wanted):
                await response.write(data[:allowance])
                if (allowance := allowance - len(data)) <= 0:
                    break
        return response

    async def _exec(self, request: web.Request) -> web.StreamResponse:
        _, instance = self._running(request)
        return await _upgrade(request, partial(instance.run, request.query.getall("command", [])))

    async def _port_forward(self, request: web.Request) -> web.StreamResponse:
        worker = self._worker(request)
        return await forward_ports(request, partial(worker.runtime.network.dial_loopback, worker.network_address))

    async def _attach(self, request: web.Request) -> web.StreamResponse:
        return await _upgrade(request, partial(_attach, self._running(request)[0]))


async def _attach(container: Container, client: Streams) -> int:
    own, helpers = container.streams, Tasks()
    if own and own.stdin is not None and client.stdin is not None:
        helpers.spawn(_forward_input(client.stdin, own.stdin, once=container.spec.get("stdinOnce", False)))
    if own and own.terminal and client.terminal:
        helpers.spawn(_forward_size(client.terminal, own.terminal))
    try:
        async for data in container.log.read(LogQuery(follow=True, tail=0)):
            await client.stdout(data)
    finally:
        await helpers.close()
    return 0


async def _forward_input(source: asyncio.Queue[bytes], target: asyncio.Queue[bytes], *, once: bool) -> None:
    while data := await source.get():
        await target.put(data)
    if once:
        await target.put(b"")


async def _forward_size(source: Terminal, target: Terminal) -> None:
    async for _ in source.resized.changes():
        target.resize(source.columns, source.rows)


async def _upgrade(request: web.Request, run: Callable[[Streams], Awaitable[int]]) -> web.StreamResponse:
    flags = {"input": STDIN, "output": STDOUT, "error": STDERR, "tty": RESIZE}
    wanted = {channel for flag, channel in flags.items() if request.query.get(flag) in ("1", "true")}
    if RESIZE in wanted:
        wanted.discard(STDERR)
    channels = WebSocketChannels() if request.headers.get("Upgrade", "").lower() == "websocket" else SpdyChannels()
    await channels.accept(request, wanted)
    await serve_session(channels, wanted, run)
    return channels.response
