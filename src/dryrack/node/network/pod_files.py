"""A pod's /etc/hosts and /etc/resolv.conf."""

from dryrack.kube.objects import Obj, key_of
from dryrack.node.addresses import NAME_SERVER
from dryrack.node.network.directory import ZONE


def hosts_file(pod: Obj, ip: str, hostname: str) -> str:
    subdomain = pod["spec"].get("subdomain")
    qualified = [f"{hostname}.{subdomain}.{key_of(pod).namespace}.svc.{ZONE}"] if subdomain else []
    entries = [
        ["127.0.0.1", "localhost"],
        ["::1", "localhost", "ip6-localhost"],
        [ip, *qualified, hostname],
        *([alias["ip"], *alias.get("hostnames", ())] for alias in pod["spec"].get("hostAliases", ())),
    ]
    return "# Kubernetes-managed hosts file.\n" + "".join("\t".join(entry) + "\n" for entry in entries)


def resolver_file(pod: Obj) -> str:
    """A simulated node has no resolver of its own to pass on."""
    spec, extra = pod["spec"], pod["spec"].get("dnsConfig", {})
    policy = spec.get("dnsPolicy", "ClusterFirst")
    in_cluster = policy == "ClusterFirstWithHostNet" or (policy == "ClusterFirst" and not spec.get("hostNetwork"))
    searches = [f"{key_of(pod).namespace}.svc.{ZONE}", f"svc.{ZONE}", ZONE] * in_cluster + extra.get("searches", [])
    options = ({"ndots": "5"} if in_cluster else {}) | {
        one["name"]: one.get("value") for one in extra.get("options", ())
    }
    lines = [
        ["search", *dict.fromkeys(searches)],
        *(["nameserver", server] for server in [NAME_SERVER] * in_cluster + extra.get("nameservers", [])),
        ["options", *(f"{name}:{value}" if value else name for name, value in options.items())],
    ]
    return "".join(" ".join(line) + "\n" for line in lines if len(line) > 1)
