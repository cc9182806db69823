"""The nodes' leases. The more nodes there are, the less often each renews, as far as Kubernetes' patience allows."""

import asyncio
import random
from datetime import UTC, datetime

from dryrack.kube.client import ApiError, Client, Conflict
from dryrack.kube.objects import Key, Obj, name_of, owner_reference
from dryrack.kube.resources import LEASES, NODES

SHORTEST_PERIOD, RENEWALS_A_SECOND, LEASE_SECONDS = 10, 15, 40
_SHARE_OF_GRACE = 0.6  # the rest is for a busy API server


class Heartbeats:
    def __init__(self, client: Client, grace_seconds: float) -> None:
        """The client should be theirs alone, so that a renewal never queues behind thousands of other writes."""
        self._client, self._longest = client, _SHARE_OF_GRACE * grace_seconds
        self.node_count = 0

    @property
    def period(self) -> float:
        return min(max(self.node_count / RENEWALS_A_SECOND, SHORTEST_PERIOD), self._longest)

    async def keep_alive(self, node: Obj) -> None:
        key, owner = Key("kube-node-lease", name_of(node)), owner_reference(NODES, node, controller=False)
        del node  # this outlives many versions of it
        # The status that was just posted counts as a heartbeat, so the first renewals can spread out.
        await asyncio.sleep(random.uniform(1, self.period))
        version = ""
        while True:
            try:
                version, pause = await self._renew(key, owner, version), self.period
            except ApiError:
                version, pause = "", SHORTEST_PERIOD / 2
            await asyncio.sleep(pause)

    async def _renew(self, key: Key, owner: Obj, version: str) -> str:
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        # An empty entry ends the tracking of field owners, which is most of what a write costs the API server.
        metadata = {**key._asdict(), "ownerReferences": [owner], "managedFields": [{}], "resourceVersion": version}
        spec = {"holderIdentity": key.name, "leaseDurationSeconds": LEASE_SECONDS, "renewTime": now}
        lease = {"apiVersion": LEASES.api_version, "kind": LEASES.kind, "metadata": metadata, "spec": spec}
        try:
            written = await (self._client.replace if version else self._client.create)(lease)
        except Conflict:
            metadata["resourceVersion"] = (await self._client.get(LEASES, key))["metadata"]["resourceVersion"]
            written = await self._client.replace(lease)
        return str(written["metadata"]["resourceVersion"])
