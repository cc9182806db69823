"""A pod's volumes. They are checked before the pod starts, but written only when something will read them."""

import asyncio
import logging
import math
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING

from dryrack.concurrency import Signal
from dryrack.kube.client import ApiError
from dryrack.kube.objects import Key, Obj, dig, key_of, name_of, parse_quantity, uid_of
from dryrack.kube.resources import SERVICE_ACCOUNTS
from dryrack.node.downward import field_value, resource_value
from dryrack.node.environment import expand
from dryrack.node.projection import Files, write_projection
from dryrack.node.sandbox.filesystem import Mount
from dryrack.node.sources import MissingSource
from dryrack.node.streams import StartFailure

if TYPE_CHECKING:
    from dryrack.node.pod_worker import PodWorker

log = logging.getLogger(__name__)
_PROJECTED = ("configMap", "secret", "downwardAPI", "projected")
_FOLDERS = ("emptyDir", "hostPath", "persistentVolumeClaim", "ephemeral")
_TOKEN_VOLUME = "kube-api-access-"
_RESYNC_SECONDS = 60


class PodVolumes:
    def __init__(self, worker: "PodWorker") -> None:
        self._worker = worker
        self._volumes = {volume["name"]: volume for volume in worker.pod["spec"].get("volumes", ())}
        self._written: dict[str, Files] | None = None
        self._tokens: dict[tuple[str, str], tuple[float, bytes]] = {}
        self._writing = asyncio.Lock()

    async def check(self) -> None:
        """Raise MissingSource for the first volume that cannot be set up."""
        for name, volume in self._volumes.items():
            kind = _kind(volume)
            try:
                if kind not in _PROJECTED + _FOLDERS:
                    raise MissingSource(f"dryrack does not simulate {kind} volumes")
                if kind in _PROJECTED and not name.startswith(_TOKEN_VOLUME):
                    await self._files(volume, with_tokens=False)
            except MissingSource as missing:
                raise MissingSource(f'MountVolume.SetUp failed for volume "{name}" : {missing}') from None

    def mounts(self, container: Obj, env: Mapping[str, str]) -> list[Mount]:
        return [self._mount(entry, env) for entry in container.get("volumeMounts", ())]

    def _mount(self, entry: Obj, env: Mapping[str, str]) -> Mount:
        worker, volume = self._worker, self._volumes[entry["name"]]
        subpath = entry.get("subPath") or expand(entry.get("subPathExpr", ""), env)
        if subpath.startswith("/") or ".." in subpath.split("/"):
            raise MissingSource(f'unable to provision SubPath `{subpath}`: must be a relative path without ".."')
        target, read_only = "/" + entry["mountPath"].strip("/"), entry.get("readOnly", False)
        if host := volume.get("hostPath"):
            is_file = not subpath and host.get("type", "") not in ("", "Directory", "DirectoryOrCreate")
            return Mount(
                worker.node.host_folder, f"{host['path']}/{subpath}", target, read_only, "file" if is_file else "folder"
            )
        if claim := volume.get("persistentVolumeClaim"):
            folder = (
                worker.runtime.folder / "claims" / key_of(worker.pod).namespace / claim["claimName"].replace("/", "_")
            )
            return Mount(folder, subpath, target, read_only or claim.get("readOnly", False))
        read_only = read_only or _kind(volume) in _PROJECTED
        limit = dig(volume, "emptyDir", "sizeLimit")
        return Mount(
            worker.folder / "volumes" / entry["name"],
            subpath,
            target,
            read_only,
            size=float(parse_quantity(limit)) if limit else math.inf,
        )

    async def materialise(self, mounts: list[Mount]) -> None:
        for mount in mounts:
            mount.root.mkdir(parents=True, exist_ok=True)
        async with self._writing:
            if self._written is not None:
                return
            written: dict[str, Files] = {}
            try:
                await self._write(written)
            except (MissingSource, ApiError, OSError) as error:
                raise StartFailure(f"cannot set up the pod's volumes: {error}") from None
            self._written = written
            self._worker.tasks.spawn(self._keep_current(written))

    async def _keep_current(self, written: dict[str, Files]) -> None:
        worker = self._worker
        stale = asyncio.Event()

        async def watch(signal: Signal) -> None:
            async for _ in signal.changes():
                stale.set()

        for signal in (worker.updated, worker.runtime.sources.changed):
            worker.tasks.spawn(watch(signal))
        while True:
            timer = asyncio.get_running_loop().call_later(_RESYNC_SECONDS, stale.set)  # tokens expire
            try:
                await stale.wait()
            finally:
                timer.cancel()
            stale.clear()
            try:
                await self._write(written)
            except (MissingSource, ApiError, OSError) as error:
                log.info("the volumes of %s keep their old content: %s", key_of(worker.pod), error)

    async def _write(self, written: dict[str, Files]) -> None:
        for name, volume in self._volumes.items():
            if _kind(volume) in _PROJECTED and (files := await self._files(volume, with_tokens=True)) != written.get(
                name
            ):
                write_projection(self._worker.folder / "volumes" / name, files)
                written[name] = files

    async def _files(self, volume: Obj, *, with_tokens: bool) -> Files:
        kind = _kind(volume)
        mode = volume[kind].get("defaultMode", 0o644)
        files: Files = {}
        for source in volume[kind].get("sources") or () if kind == "projected" else [volume]:
            if "downwardAPI" in source:
                items = source["downwardAPI"].get("items", ())
                files |= {item["path"]: (self._downward(item).encode(), item.get("mode", mode)) for item in items}
            elif "configMap" in source or "secret" in source:
                # The controller that publishes the cluster's CA may not have reached a new namespace yet.
                is_ca = volume["name"].startswith(_TOKEN_VOLUME)
                if is_ca and self._written is None:
                    await self._worker.runtime.sources.await_root_ca(key_of(self._worker.pod).namespace)
                files |= await self._stored_files(source, mode, lenient=is_ca)
            elif (request := source.get("serviceAccountToken")) and with_tokens and self._worker.is_trusted:
                files[request["path"]] = (await self._token(volume["name"], request), mode)
        return files

    async def _stored_files(self, source: Obj, mode: int, *, lenient: bool) -> Files:
        kind, reference = ("Secret", source["secret"]) if "secret" in source else ("ConfigMap", source["configMap"])
        key = Key(key_of(self._worker.pod).namespace, reference.get("secretName") or reference["name"])
        sources = self._worker.runtime.sources
        optional = lenient or reference.get("optional", False) or sources.withholds(kind, key.namespace)
        values = await sources.read(kind, key, optional=optional)
        files: Files = {}
        for item in reference.get("items") or [{"key": name, "path": name} for name in values]:
            if item["key"] in values:
                files[item["path"]] = (values[item["key"]], item.get("mode", mode))
            elif not optional:
                what = "secret" if kind == "Secret" else "config"
                raise MissingSource(f"{kind.lower()} references non-existent {what} key: {item['key']}")
        return files

    def _downward(self, item: Obj) -> str:
        worker = self._worker
        if "fieldRef" in item:
            return field_value(worker.pod, item["fieldRef"]["fieldPath"], worker.ip)
        return resource_value(worker.pod, "", item["resourceFieldRef"], worker.node.host_resources)

    async def _token(self, volume: str, request: Obj) -> bytes:
        renew_at, token = self._tokens.get((volume, request["path"]), (0, b""))
        if time.time() < renew_at:
            return token
        pod, lifetime = self._worker.pod, request.get("expirationSeconds", 3600)
        spec = {
            "audiences": [request["audience"]] if request.get("audience") else [],
            "expirationSeconds": lifetime,
            "boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": name_of(pod), "uid": uid_of(pod)},
        }
        path = SERVICE_ACCOUNTS.path(key_of(pod).namespace, pod["spec"].get("serviceAccountName", "default"), "token")
        token = str((await self._worker.runtime.client.post(path, {"spec": spec}))["status"]["token"]).encode()
        self._tokens[volume, request["path"]] = (time.time() + 0.8 * lifetime, token)
        return token


def _kind(volume: Obj) -> str:
    return next(key for key in volume if key != "name")
