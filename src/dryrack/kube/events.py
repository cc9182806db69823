"""Records Events in the background, so that no pod waits for one to be written."""

import asyncio
import logging
import time
from collections import OrderedDict, deque
from typing import NamedTuple

from dryrack.kube.client import ApiError, Client, NotFound
from dryrack.kube.objects import Key, Obj, key_of, timestamp, uid_of
from dryrack.kube.resources import EVENTS, Resource

log = logging.getLogger(__name__)
ROUTINE_BURST, ROUTINE_A_SECOND = 500, 10
MAX_REMEMBERED = 4096
MAX_MESSAGE = 1024


class _Event(NamedTuple):
    resource: Resource
    key: Key
    uid: str
    field_path: str
    type: str
    reason: str
    message: str
    component: str
    host: str


class Recorder:
    """Repeats of an event raise its count. Under load routine events are dropped, but no warning is."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._warnings: deque[tuple[_Event, int]] = deque()
        self._routine: deque[tuple[_Event, int]] = deque(maxlen=ROUTINE_BURST)
        self._allowance, self._counted_at = float(ROUTINE_BURST), time.monotonic()
        self._pending = asyncio.Event()
        self._written: OrderedDict[_Event, tuple[Key, int]] = OrderedDict()

    def record(
        self,
        resource: Resource,
        obj: Obj,
        reason: str,
        message: str,
        *,
        component: str,
        warning: bool = False,
        field_path: str = "",
        host: str = "",
    ) -> None:
        if not warning and not self._may_record_routine():
            return
        kind = "Warning" if warning else "Normal"
        event = _Event(
            resource, key_of(obj), uid_of(obj), field_path, kind, reason, message[:MAX_MESSAGE], component, host
        )
        (self._warnings if warning else self._routine).append((event, time.time_ns()))
        self._pending.set()

    async def run(self) -> None:
        while await self._pending.wait():
            self._pending.clear()
            while queue := self._warnings or self._routine:
                try:
                    await self._write(*(entry := queue.popleft()))
                except ApiError as error:
                    log.debug("an event was refused: %s", error)
                    if queue is self._warnings and not 400 <= error.status < 429:  # the server is away, or busy
                        queue.append(entry)
                        await asyncio.sleep(1)

    def forget_routine(self) -> None:
        """A repeat of one becomes a new Event. Most are of pods that are gone, and pin the pages that those had."""
        self._written = OrderedDict((event, known) for event, known in self._written.items() if event.type == "Warning")

    def _may_record_routine(self) -> bool:
        now = time.monotonic()
        self._allowance = min(self._allowance + (now - self._counted_at) * ROUTINE_A_SECOND, ROUTINE_BURST)
        self._counted_at, is_allowed = now, self._allowance >= 1
        self._allowance -= is_allowed
        return is_allowed

    async def _write(self, event: _Event, nanoseconds: int) -> None:
        when = timestamp(nanoseconds / 1e9)
        key, count = self._written.pop(event, (Key(event.key.namespace or "default", ""), 0))
        if count:
            try:
                await self._client.patch(EVENTS, key, {"count": count + 1, "lastTimestamp": when})
            except NotFound:
                count = 0
        if not count:
            key = Key(key.namespace, f"{event.key.name[:230].rstrip('-.')}.{nanoseconds:x}")
            await self._client.create(_manifest(event, key, when))
        self._written[event] = (key, count + 1)
        if len(self._written) > MAX_REMEMBERED:
            self._written.popitem(last=False)


def _manifest(event: _Event, key: Key, when: str) -> Obj:
    return {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": key._asdict(),
        "involvedObject": {
            "apiVersion": event.resource.api_version,
            "kind": event.resource.kind,
            "uid": event.uid,
            "fieldPath": event.field_path,
            **event.key._asdict(),
        },
        "type": event.type,
        "reason": event.reason,
        "message": event.message,
        "source": {"component": event.component, "host": event.host},
        "firstTimestamp": when,
        "lastTimestamp": when,
        "count": 1,
    }
