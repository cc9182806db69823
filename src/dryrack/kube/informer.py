"""A live copy of the objects of one kind, shared by everything that reads them."""

import asyncio
import heapq
import logging
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import suppress
from typing import Self

from dryrack.concurrency import Signal, Tasks
from dryrack.kube.client import CONNECTION_ERRORS, ApiError, Client
from dryrack.kube.objects import Key, Obj, key_of, uid_of
from dryrack.kube.resources import Resource

log = logging.getLogger(__name__)

# Gets the object before and after; None stands for one that does not exist.
Handler = Callable[[Obj | None, Obj | None], object]


class Informer:
    def __init__(self, client: Client, resource: Resource, namespace: str = "", **query: str) -> None:
        self._client, self.resource, self._namespace, self._query = client, resource, namespace, query
        self._objects: dict[Key, Obj] = {}
        self._handlers: list[Handler] = []
        self._version = 0
        self._behind: list[tuple[int, int, asyncio.Event]] = []  # a heap, so that an event wakes only whom it concerns
        self.changed = Signal()

    def __iter__(self) -> Iterator[Obj]:
        return iter(list(self._objects.values()))

    @property
    def count(self) -> int:
        return len(self._objects)

    def get(self, key: Key) -> Obj | None:
        return self._objects.get(key)

    def subscribe(self, handler: Handler) -> None:
        """Call `handler` for each object there is, and for every later change."""
        self._handlers.append(handler)
        for obj in self:
            handler(None, obj)

    def unsubscribe(self, handler: Handler) -> None:
        self._handlers.remove(handler)

    def on_change(self, handler: Callable[[Obj], object]) -> None:
        """Like `subscribe`, for those who need only the object's last known form."""
        self.subscribe(lambda old, new: handler(new or old or {}))

    def index(self, group_of: Callable[[Obj], Hashable]) -> Callable[[Hashable], list[Obj]]:
        """Keep the objects grouped, and return the look-up. A false group leaves an object out."""
        groups: defaultdict[Hashable, dict[Key, Obj]] = defaultdict(dict)

        def regroup(old: Obj | None, new: Obj | None) -> None:
            if old and (group := group_of(old)):
                del groups[group][key_of(old)]
                if not groups[group]:
                    del groups[group]
            if new and (group := group_of(new)):
                groups[group][key_of(new)] = new

        self._handlers.insert(0, regroup)
        for obj in self:
            regroup(None, obj)
        return lambda group: list(groups[group].values()) if group in groups else []

    async def catch_up(self, written: Obj) -> Obj:
        """Wait, briefly, until the copy is at least as new as a write's answer."""
        if (version := int(written["metadata"]["resourceVersion"])) > self._version:
            heapq.heappush(self._behind, (version, id(reached := asyncio.Event()), reached))
            with suppress(TimeoutError):
                async with asyncio.timeout(5):
                    await reached.wait()
        return written

    async def start(self, tasks: Tasks) -> Self:
        """Fill the copy, and leave a task to keep it current."""
        tasks.spawn(self._follow(await self._relist()))
        return self

    async def _relist(self) -> str:
        items, version = await self._client.snapshot(self.resource, self._namespace, **self._query)
        self._advance(version)
        listed = {key_of(item): item for item in items}
        for key in self._objects.keys() - listed.keys():
            self._store(key, None)
        for key, item in listed.items():
            self._store(key, item)
        return version

    async def _follow(self, version: str) -> None:
        pause = 0.05
        while True:
            try:
                version = version or await self._relist()
                async for event in self._client.watch(self.resource, self._namespace, version, **self._query):
                    obj, pause = event["object"], 0.05
                    version = obj["metadata"]["resourceVersion"]
                    self._advance(version)
                    if event["type"] != "BOOKMARK":
                        self._store(key_of(obj), None if event["type"] == "DELETED" else obj)
            except (ApiError, *CONNECTION_ERRORS) as error:
                log.debug("watch of %s broke: %s", self.resource.plural, error)
                if isinstance(error, ApiError) and error.status in (404, 410, 504):
                    version = ""
                await asyncio.sleep(pause)
                pause = min(pause * 2, 2)

    def _advance(self, version: str) -> None:
        self._version = int(version)
        while self._behind and self._behind[0][0] <= self._version:
            heapq.heappop(self._behind)[2].set()

    def _store(self, key: Key, new: Obj | None) -> None:
        old = self._objects.get(key)
        if old and new and uid_of(old) != uid_of(new):
            self._store(key, None)
            old = None
        if new:
            new["metadata"].pop("managedFields", None)
            self._objects[key] = new
        elif not self._objects.pop(key, None):
            return
        for handler in list(self._handlers):
            try:
                handler(old, new)
            except Exception:
                log.exception("a handler failed on %s %s", self.resource.kind, key)
        self.changed.notify()


class Informers:
    """Starts one informer a resource, when it is first asked for."""

    def __init__(self, client: Client, tasks: Tasks, filters: Mapping[Resource, Mapping[str, str]] = {}) -> None:
        self._client, self._tasks, self._filters = client, tasks, filters
        self._started: dict[Resource, asyncio.Task[Informer]] = {}

    async def all_of(self, *resources: Resource) -> list[Informer]:
        return await asyncio.gather(*map(self.of, resources))

    async def of(self, resource: Resource) -> Informer:
        if resource not in self._started:
            self._started[resource] = self._tasks.spawn(
                Informer(self._client, resource, **self._filters.get(resource, {})).start(self._tasks)
            )
        return await asyncio.shield(self._started[resource])
