"""The ComputeDomain controller. Work is keyed by UID, so that the leftovers of a vanished domain are swept too."""

from pathlib import Path

from dryrack.kube.informer import Informer
from dryrack.kube.objects import Obj, dig, is_deleting, key_of, uid_of
from dryrack.kube.resources import CLAIM_TEMPLATES, COMPUTE_DOMAINS, DAEMON_SETS, NODES, Resource
from dryrack.kube.workqueue import WorkQueue
from dryrack.stack.addon import Presence, StackContext
from dryrack.stack.dra.domains import Domains, daemon_domain
from dryrack.stack.dra.membership import DOMAIN_LABEL, domain_of, domain_status, joined_daemons, members
from dryrack.stack.workloads import stack_manifests

_TEMPLATE = Path(__file__).with_name("domain_objects.yaml")
_NAME_TAKEN_RETRY_SECONDS = 1


class DomainController:
    def __init__(self, context: StackContext, domains: Domains, templates: Informer, daemon_sets: Informer) -> None:
        self._client, self._domains = context.client, domains
        self.presence = Presence(context)
        self._children = {CLAIM_TEMPLATES: templates.index(domain_of), DAEMON_SETS: daemon_sets.index(domain_of)}
        self._queue = queue = WorkQueue(self._reconcile, context.tasks)
        domains.objects.subscribe(self._domain_changed)
        queue.follow(domains.pods, daemon_domain)
        for informer in (templates, daemon_sets, domains.cliques, domains.nodes):
            queue.follow(informer, domain_of)

    def _domain_changed(self, old: Obj | None, new: Obj | None) -> None:
        if new:
            self.presence.log(f"Processing added or updated ComputeDomain: {key_of(new)}/{uid_of(new)}")
        self._queue.add(uid_of(new or old or {}))

    async def _reconcile(self, uid: str) -> None:
        await self.presence.wait()
        domain = self._domains.get(uid)
        if domain is None or is_deleting(domain):
            await self._tear_down(uid, domain)
        elif "spec" in domain:
            if DOMAIN_LABEL not in (finalizers := domain["metadata"].get("finalizers", [])):
                patch = {"metadata": {"finalizers": [*finalizers, DOMAIN_LABEL]}}
                domain = await self._client.patch_unchanged(COMPUTE_DOMAINS, domain, patch)
            if await self._create_children(domain):
                await self._report(domain)

    async def _create_children(self, domain: Obj) -> bool:
        uid, channel = uid_of(domain), domain["spec"]["channel"]
        present = [(resource.kind, key_of(obj)) for resource, of in self._children.items() for obj in of(uid)]
        values = {"template": channel["resourceClaimTemplate"]["name"], "mode": channel["allocationMode"]}
        for wanted in stack_manifests(_TEMPLATE, uid=uid, namespace=key_of(domain).namespace, **values):
            if (wanted["kind"], key_of(wanted)) not in present and domain_of(await self._client.ensure(wanted)) != uid:
                self.presence.log(f"error creating {wanted['kind']} '{key_of(wanted)}': already exists", error=True)
                self._queue.add_after(uid, _NAME_TAKEN_RETRY_SECONDS)
                return False
        return True

    async def _report(self, domain: Obj) -> None:
        uid, previous, entries = uid_of(domain), dig(domain, "status", "nodes", default=[]), []
        for clique, pods in sorted(joined_daemons(self._domains.daemons_of(uid)).items()):
            has_object = clique and self._domains.gates["ComputeDomainCliques"]
            entries += self._domains.members(uid, clique) if has_object else members(clique, pods, previous)
        if (status := domain_status(domain["spec"]["numNodes"], entries)) != domain.get("status"):
            patch = {"status": {"nodes": None, **status}}
            await self._client.patch_unchanged(COMPUTE_DOMAINS, domain, patch, subresource="status")

    async def _tear_down(self, uid: str, domain: Obj | None) -> None:
        """Each step's result comes back as an event, which brings the next step. Workloads are left alone."""
        children = [(resource, obj) for resource, of in self._children.items() for obj in of(uid)]
        for resource, obj in children:
            if not is_deleting(obj):
                await self._client.delete(resource, obj)
        for node in self._domains.nodes_of(uid):
            await self._client.patch_unchanged(NODES, node, {"metadata": {"labels": {DOMAIN_LABEL: None}}})
        for resource, obj in children:
            if is_deleting(obj):
                await self._release(resource, obj)
        if domain and not children:
            await self._release(COMPUTE_DOMAINS, domain)

    async def _release(self, resource: Resource, obj: Obj) -> None:
        if DOMAIN_LABEL in (finalizers := obj["metadata"].get("finalizers", [])):
            others = [name for name in finalizers if name != DOMAIN_LABEL]
            await self._client.patch_unchanged(resource, obj, {"metadata": {"finalizers": others}})
