"""The live view of ComputeDomains that the controller, the kubelet plugins and the daemons share."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple, Self

from dryrack.concurrency import Signal
from dryrack.driver.imex import ImexDaemon
from dryrack.kube.informer import Informer
from dryrack.kube.objects import Key, Obj, dig, is_deleting, key_of, labels_of, name_of, uid_of
from dryrack.kube.pods import node_of
from dryrack.kube.resources import CLIQUES, COMPUTE_DOMAINS, NODES, PODS
from dryrack.nodeapi.node import Peers
from dryrack.stack.addon import StackContext
from dryrack.stack.dra.membership import CLIQUE_LABEL, NAMESPACE, clique_members, domain_of


class CliqueKey(NamedTuple):
    """One clique of one domain. Nodes outside any NVLink fabric share the empty clique ID."""

    domain: str
    clique: str


class Domains:
    """The ComputeDomains, with the cliques, nodes and daemon pods of each. A domain is looked up by its UID."""

    def __init__(
        self,
        peers: Peers,
        gates: Mapping[str, bool],
        compute_domains: Informer,
        cliques: Informer,
        nodes: Informer,
        pods: Informer,
    ) -> None:
        self.gates = gates
        self.compute_domains = compute_domains
        self.cliques = cliques
        self.nodes = nodes
        self.pods = pods
        self._peers = peers
        self._signals: defaultdict[str, Signal] = defaultdict(Signal)

        self._with_uid = compute_domains.index(uid_of)
        self.nodes_of = nodes.index(domain_of)
        self.daemons_of = pods.index(daemon_domain)
        self.daemons_in = pods.index(daemon_clique)
        self._daemons_on = pods.index(_daemon_node)

        # A domain may span a thousand nodes, so a change wakes only those that it concerns.
        compute_domains.subscribe(self._domain_changed)
        cliques.on_change(lambda clique: self._notify_daemons_in(clique_key(clique)))
        pods.on_change(self._pod_changed)
        compute_domains.subscribe(self._tell_of_deletion)
        nodes.subscribe(self._node_changed)

    @classmethod
    async def start(cls, context: StackContext, gates: Mapping[str, bool]) -> Self:
        compute_domains, cliques, nodes, pods = await context.informers.all_of(COMPUTE_DOMAINS, CLIQUES, NODES, PODS)
        return cls(context.peers, gates, compute_domains, cliques, nodes, pods)

    def get(self, uid: str) -> Obj | None:
        found = self._with_uid(uid)
        return found[0] if found else None

    def changed_on(self, node: str) -> Signal:
        """Notified when the node joins or leaves a domain, and when its domain, clique or daemon pod changes."""
        return self._signals[node]

    def daemon_on(self, name: str) -> ImexDaemon | None:
        node = self._peers.get(name)
        return node.hardware.imex if node else None

    def members(self, uid: str, clique: str) -> list[Obj]:
        """One clique's entries. They are in its ComputeDomainClique if it has one, and else in the domain's status."""
        if self.has_clique_object(clique):
            return clique_members(self.clique_object(CliqueKey(uid, clique)))
        return [entry for entry in self.status_nodes(uid) if entry["cliqueID"] == clique]

    def clique_object(self, key: CliqueKey) -> Obj | None:
        return self.cliques.get(Key(NAMESPACE, f"{key.domain}.{key.clique}"))

    def has_clique_object(self, clique: str) -> bool:
        """Nodes outside any NVLink fabric have an empty clique ID, and never get a ComputeDomainClique."""
        return bool(clique) and self.gates["ComputeDomainCliques"]

    def status_nodes(self, uid: str) -> list[Obj]:
        entries: list[Obj] = dig(self.get(uid), "status", "nodes", default=[])
        return entries

    def is_ready_on(self, uid: str, node: str) -> bool:
        """Whether the clique that the domain's daemon on a node has joined lists that node as Ready."""
        for pod in self._daemons_on(node):
            key = daemon_clique(pod)
            if key is None or key.domain != uid:
                continue
            for entry in self.members(uid, key.clique):
                if entry["name"] == node and entry["status"] == "Ready":
                    return True
        return False

    def _domain_changed(self, old: Obj | None, new: Obj | None) -> None:
        uid = uid_of(new or old or {})
        # The spec is immutable, so an update that is no deletion can only bring a new status.
        is_status_update = old and new and not is_deleting(new)
        # With both gates on, only the nodes outside any clique read the domain's status.
        has_both_gates = self.gates["ComputeDomainCliques"] and self.gates["IMEXDaemonsWithDNSNames"]
        if is_status_update and has_both_gates:
            self._notify_daemons_in(CliqueKey(uid, ""))
            return
        for node in self.nodes_of(uid):
            self.changed_on(name_of(node)).notify()

    def _pod_changed(self, pod: Obj) -> None:
        if node := _daemon_node(pod):
            self.changed_on(node).notify()

    def _notify_daemons_in(self, key: CliqueKey | None) -> None:
        for pod in self.daemons_in(key):
            self.changed_on(node_of(pod)).notify()

    def _tell_of_deletion(self, old: Obj | None, new: Obj | None) -> None:
        """A deleted domain takes IMEX with it, so its nodes' GPUs lose the memory that they shared."""
        domain = new or old
        if domain is None or (new and not is_deleting(new)):
            return
        for obj in self.nodes_of(uid_of(domain)):
            if node := self._peers.get(name_of(obj)):
                node.hardware.deleted_domains.add(uid_of(domain))
                node.changed.notify()

    def _node_changed(self, old: Obj | None, new: Obj | None) -> None:
        if new and domain_of(new) != domain_of(old or {}):
            self.changed_on(name_of(new)).notify()


def daemon_domain(pod: Obj) -> str:
    """The UID of the domain whose daemon a pod is. It is empty for any other pod."""
    return domain_of(pod) if key_of(pod).namespace == NAMESPACE else ""


def clique_key(obj: Obj) -> CliqueKey | None:
    """The clique that an object's labels name."""
    if not domain_of(obj) or CLIQUE_LABEL not in labels_of(obj):
        return None
    return CliqueKey(domain_of(obj), labels_of(obj)[CLIQUE_LABEL])


def daemon_clique(pod: Obj) -> CliqueKey | None:
    """The clique that a daemon pod has joined. It is None before that, and for any other pod."""
    return clique_key(pod) if daemon_domain(pod) else None


def _daemon_node(pod: Obj) -> str:
    return node_of(pod) if daemon_domain(pod) else ""
