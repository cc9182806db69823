"""Starts a run for each Certification, and ends it when the object goes. One that a crash cut short starts over."""

import asyncio

from dryrack.checks.workspace import Workspace
from dryrack.concurrency import Signal, cancel
from dryrack.kube.informer import Informer
from dryrack.kube.objects import Key, Obj, condition_of, is_deleting, key_of
from dryrack.kube.resources import CERTIFICATIONS
from dryrack.kube.workqueue import WorkQueue
from dryrack.stack.addon import StackContext

FINALIZER = "nvcre.nvidia.com/certification-finalizer"
_RETRY_SECONDS = 5


class CertificationController:
    def __init__(self, context: StackContext, objects: Informer) -> None:
        self._context, self._objects = context, objects
        self._runs: dict[Key, asyncio.Task[None]] = {}
        self._taken: set[str] = set()
        self._released = Signal()
        self._queue = WorkQueue(self._reconcile, context.tasks)
        self._queue.follow(objects, key_of)

    async def _reconcile(self, key: Key) -> None:
        obj, client = self._objects.get(key), self._context.client
        finalizers = obj["metadata"].get("finalizers", []) if obj else []
        if not obj or is_deleting(obj):
            if run := self._runs.pop(key, None):
                await cancel(run)
            if obj and FINALIZER in finalizers:
                await Workspace(client, key.namespace, "certify").remove_leftovers()
                await self._set_finalizers(obj, [name for name in finalizers if name != FINALIZER])
        elif FINALIZER not in finalizers:
            await self._set_finalizers(obj, [*finalizers, FINALIZER])
        elif key not in self._runs and not any(
            condition_of(obj, end).get("status") == "True" for end in ("Succeeded", "Failed")
        ):
            self._runs[key] = self._context.tasks.spawn(self._run(obj))

    async def _run(self, obj: Obj) -> None:
        from dryrack.cluster.certification_run import CertificationRun  # most clusters never need the engine

        try:
            await CertificationRun(self._context.client, obj, self._taken, self._released).run()
        except Exception:
            await asyncio.sleep(_RETRY_SECONDS)
            del self._runs[key_of(obj)]
            self._queue.add(key_of(obj))
            raise

    async def _set_finalizers(self, obj: Obj, finalizers: list[str]) -> None:
        await self._context.client.patch_unchanged(CERTIFICATIONS, obj, {"metadata": {"finalizers": finalizers}})
