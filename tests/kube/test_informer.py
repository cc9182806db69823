import asyncio

from harness import obj

from dryrack.cluster.folders import ClusterFolder
from dryrack.cluster.target import run_against, target_of
from dryrack.concurrency import Signal, Tasks
from dryrack.kube.informer import Informer
from dryrack.kube.objects import name_of
from dryrack.kube.resources import COMPUTE_DOMAINS
from dryrack.kube.workqueue import WorkQueue


def empty_domain(name):
    return obj(COMPUTE_DOMAINS.api_version, COMPUTE_DOMAINS.kind, name)


def test_a_watch_that_is_too_old_relists_and_reports_what_it_missed(lab):
    async def scenario(client):
        tasks, seen = Tasks(), []
        informer = Informer(client, COMPUTE_DOMAINS, lab.namespace)
        informer.subscribe(lambda old, new: seen.append((old and name_of(old), new and name_of(new))))
        lab.create(empty_domain("first"))
        await informer.start(tasks)
        await tasks.close()
        lab.delete("first", COMPUTE_DOMAINS)
        lab.create(empty_domain("second"))
        tasks.spawn(informer._follow("1"))  # from before this kind was defined
        await informer.changed.within(30, lambda: len(seen) >= 3)
        await tasks.close()
        return seen

    assert run_against(target_of(ClusterFolder(lab.cluster.name)), scenario) == [
        (None, "first"),
        ("first", None),
        (None, "second"),
    ]


def test_the_work_queue_merges_bursts_and_retries_failures():
    async def scenario():
        calls, called = [], Signal()

        async def reconcile(key):
            calls.append(key)
            called.notify()
            if len(calls) == 1:
                raise RuntimeError

        queue = WorkQueue(reconcile, Tasks())
        for _ in range(5):
            queue.add("key")
        await called.until(lambda: len(calls) == 2)
        return calls

    assert asyncio.run(scenario()) == ["key", "key"]
