"""Warm `up` against its floor: the same four programs, with the same flags, binding one pod."""

import asyncio
import secrets
import statistics
import time
from contextlib import suppress

from harness import cli, container, obj, pod

from bench.measure import Result, seconds
from dryrack.cluster.binaries import find_binaries
from dryrack.cluster.children import Children
from dryrack.cluster.control_plane import ControlPlane
from dryrack.cluster.credentials import client_tls
from dryrack.cluster.folders import ClusterFolder
from dryrack.cluster.pki import ensure_pki
from dryrack.cluster.ports import free_port
from dryrack.cluster.progress import Progress
from dryrack.kube.client import ApiError, Client, Connection
from dryrack.kube.objects import Key
from dryrack.kube.resources import PODS

REPEATS = 5


async def bare_control_plane() -> float:
    folder = ClusterFolder(f"bare-{secrets.token_hex(3)}")
    folder.logs.mkdir(parents=True)
    ensure_pki(folder.pki)
    children = Children(folder.logs)
    plane = ControlPlane(folder, find_binaries(Progress()), children, {}, free_port())
    room = {"cpu": "1", "memory": "1Gi", "pods": "9"}
    probe = pod("probe", container())
    probe["metadata"]["namespace"] = "default"

    async def persist(attempt):
        while True:
            with suppress(ApiError, KeyError):
                return await attempt()
            await asyncio.sleep(0.04)

    async def bound():
        return (await client.get(PODS, Key("default", "probe")))["spec"]["nodeName"]

    try:
        began = time.perf_counter()
        plane.start_etcd()
        plane.start_api_server(endpoint_port=1)
        async with Client(Connection(plane.server, client_tls(folder)), patience=0) as client:
            await persist(lambda: client.request("GET", "/readyz"))
            plane.start_controller_manager()
            plane.start_scheduler({})
            await client.create(obj("v1", "Node", "node", status={"capacity": room}))
            await persist(lambda: client.create(probe))
            await persist(bound)
        return time.perf_counter() - began
    finally:
        await children.close()


def up(*flags: str) -> float:
    try:
        return seconds(lambda: cli("up", *flags, check=True))
    finally:
        cli("down")


def run():
    rounds = [
        (asyncio.run(bare_control_plane()), up("--profile", "h100", "--nodes", "2"), up()) for _ in range(REPEATS)
    ]
    bare, small, lab = map(statistics.median, zip(*rounds, strict=True))
    yield Result("warm up, 2 nodes / bare control plane", small / bare, "x", 1.3, f"{small:.2f} s / {bare:.2f} s")
    yield Result("warm up, the lab / bare control plane", lab / bare, "x", note=f"{lab:.2f} s")
