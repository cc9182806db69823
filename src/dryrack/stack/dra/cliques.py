"""Keeps each ComputeDomainClique equal to its daemon pods.

Real daemons each edit the object and race for it. One writer for all gives the same content in fewer writes.
"""

from dryrack.kube.objects import Obj, owner_reference
from dryrack.kube.resources import CLIQUES, PODS
from dryrack.kube.workqueue import WorkQueue
from dryrack.stack.addon import StackContext
from dryrack.stack.dra.domains import CliqueKey, Domains, clique_key, daemon_clique
from dryrack.stack.dra.membership import (
    CLIQUE_LABEL,
    DOMAIN_LABEL,
    NAMESPACE,
    as_daemons,
    clique_members,
    joined_daemons,
    members,
)


class CliqueWriter:
    """Creates, updates and deletes the ComputeDomainCliques."""

    def __init__(self, context: StackContext, domains: Domains) -> None:
        self._client = context.client
        self._domains = domains
        queue = WorkQueue(self._reconcile, context.tasks, workers=64)
        queue.follow(domains.pods, daemon_clique)
        queue.follow(domains.cliques, clique_key)

    async def _reconcile(self, key: CliqueKey) -> None:
        # Nodes outside any NVLink fabric have an empty clique ID, and get no object.
        if not key.clique:
            return
        current = self._domains.clique_object(key)
        pods = joined_daemons(self._domains.daemons_in(key)).get(key.clique, [])
        if current is None and not pods:
            return
        entries = members(key.clique, pods, clique_members(current))
        wanted = _manifest(key.domain, key.clique, pods, entries)
        if current is None:
            await self._client.create(wanted)
        elif not pods:
            await self._client.delete(CLIQUES, current)
        elif current.get("daemons") != wanted["daemons"]:
            await self._client.patch_unchanged(CLIQUES, current, wanted)


def _manifest(uid: str, clique_id: str, pods: list[Obj], entries: list[Obj]) -> Obj:
    return {
        "apiVersion": CLIQUES.api_version,
        "kind": CLIQUES.kind,
        "metadata": {
            "name": f"{uid}.{clique_id}",
            "namespace": NAMESPACE,
            "labels": {DOMAIN_LABEL: uid, CLIQUE_LABEL: clique_id},
            "ownerReferences": [owner_reference(PODS, pod, controller=False) for pod in pods],
        },
        "daemons": as_daemons(entries),
    }
