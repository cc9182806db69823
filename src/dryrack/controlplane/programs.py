"""The command lines of etcd, kube-apiserver, kube-controller-manager and kube-scheduler."""

import json
import os
import secrets
from collections.abc import Mapping
from pathlib import Path

from dryrack.controlplane.binaries import Binaries
from dryrack.controlplane.children import Children, Program
from dryrack.controlplane.credentials import kubeconfig, token_file, token_kubeconfig, webhook_kubeconfig
from dryrack.controlplane.folders import StateFolder
from dryrack.controlplane.memory import usable_mib
from dryrack.controlplane.versions import DEFAULT, Minor, dra_apis, dra_gates
from dryrack.files import write_private

_OWN_KUBECONFIG = "control-plane.kubeconfig"
_CLIENT_RATE = {"qps": 2000, "burst": 4000}
_NODES_OF_LARGE_CLUSTER = 500
_USUAL_MONITOR_SECONDS = 5
_NODES_PER_GRACE_SECOND = 50
_LOOKS_PER_LONG_GRACE = 20
# Kubernetes' default is five minutes, in which pods that come and go leave hundreds of megabytes of old versions.
_COMPACTION_SECONDS = 30


def grace_seconds(node_count: int) -> int:
    """How long a node may be silent. Kubernetes' default would have a large cluster do little but renew leases."""
    if node_count <= _NODES_OF_LARGE_CLUSTER:
        return 50
    return max(100, node_count // _NODES_PER_GRACE_SECOND)


def _monitor_seconds(grace: int) -> float:
    """How often Kubernetes looks for silent nodes. Each look copies every Node, so a large cluster gets fewer."""
    return max(min(_USUAL_MONITOR_SECONDS, grace / 10), grace / _LOOKS_PER_LONG_GRACE)


def go_environment(node_count: int) -> dict[str, str]:
    """Collecting garbage less often saves a large cluster a tenth of its time, but slows the start of a small one."""
    return {"GOGC": "400" if node_count > _NODES_OF_LARGE_CLUSTER else "200", "GOMEMLIMIT": f"{usable_mib() // 4}MiB"}


class Programs:
    """Starts the four programs of one control plane. Each `start` method returns at once."""

    def __init__(
        self,
        folder: StateFolder,
        binaries: Binaries,
        children: Children,
        *,
        gates: Mapping[str, bool],
        api_port: int,
        grace_seconds: int,
        version: Minor = DEFAULT,
    ) -> None:
        self.server = f"https://127.0.0.1:{api_port}"
        self.grace_seconds = grace_seconds
        self.version = version
        # The API server verifies a client's certificate anew for every request, which is a tenth of all its work. So
        # its busiest clients show this instead: the supervisor, the controller manager and the scheduler.
        self.token = secrets.token_urlsafe()
        self._folder = folder
        self._binaries = binaries
        self._children = children
        self._gates = {**dra_gates(version), **gates}
        # The scheduler waits for ever if the alpha API of a gate is missing.
        self._apis = ["api/all"] if any(gates.values()) else dra_apis(version)
        self._api_port = api_port
        self._etcd = folder.etcd
        self.has_new_store = not self._etcd.exists()

    def start_etcd(self) -> None:
        """It listens only on Unix sockets, in a folder that no one else can enter."""
        self._etcd.mkdir(mode=0o700, exist_ok=True)
        client = "unix://client:0"
        peer = "unix://peer:0"
        flags = {
            "name": "dryrack",
            "data-dir": "data",
            "listen-client-urls": client,
            "advertise-client-urls": client,
            "listen-peer-urls": peer,
            "initial-advertise-peer-urls": peer,
            "initial-cluster": f"dryrack={peer}",
            "heartbeat-interval": 20,  # a lone member still waits out an election
            "election-timeout": 100,
            # A lone member needs its log only back to the last snapshot, and each file of it takes 64 MB.
            "snapshot-count": 1000,
            "max-wals": 1,
            "logger": "zap",
            "log-level": "warn",
        }
        self._start("etcd", flags, self._etcd)

    def start_api_server(self, endpoint_port: int) -> None:
        # These are slow to import, so etcd is started first.
        from dryrack.controlplane import pki
        from dryrack.nodeapi.network import SERVICE_NETWORK

        folder = self._folder
        pki.ensure_pki(folder.pki)
        write_private(folder.kubeconfig, kubeconfig(folder, self.server))
        write_private(folder.pki / "tokens.csv", token_file(self.token))
        write_private(folder.path / _OWN_KUBECONFIG, token_kubeconfig(folder, self.server, self.token))
        write_private(folder.path / "webhooks.kubeconfig", webhook_kubeconfig(folder.pki, f"127.0.0.1:{endpoint_port}"))
        settings = {
            "apiVersion": "apiserver.config.k8s.io/v1",
            "kind": "WebhookAdmissionConfiguration",
            "kubeConfigFile": str(folder.path / "webhooks.kubeconfig"),
        }
        plugins = [
            {"name": f"{kind}AdmissionWebhook", "configuration": settings} for kind in ("Mutating", "Validating")
        ]
        admission = {"apiVersion": settings["apiVersion"], "kind": "AdmissionConfiguration", "plugins": plugins}
        flags = {
            # A socket's path may be too long; the descriptor of its folder never is.
            "etcd-servers": f"unix:///proc/{os.getpid()}/fd/{os.open(self._etcd, os.O_PATH)}/client:0",
            "etcd-compaction-interval": f"{_COMPACTION_SECONDS}s",
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "secure-port": self._api_port,
            "endpoint-reconciler-type": "none",
            "tls-cert-file": "pki/apiserver.crt",
            "tls-private-key-file": "pki/apiserver.key",
            "client-ca-file": "pki/ca.crt",
            "token-auth-file": "pki/tokens.csv",
            "anonymous-auth": "false",
            "authorization-mode": "RBAC",
            "service-account-issuer": "https://kubernetes.default.svc.cluster.local",
            "service-account-key-file": "pki/service-accounts.key",
            "service-account-signing-key-file": "pki/service-accounts.key",
            "service-cluster-ip-range": SERVICE_NETWORK,
            "kubelet-certificate-authority": "pki/ca.crt",
            "kubelet-client-certificate": "pki/endpoint-client.crt",
            "kubelet-client-key": "pki/endpoint-client.key",
            "kubelet-preferred-address-types": "InternalIP",
            "egress-selector-config-file": self._write_config("egress.json", _egress_selector(folder)),
            "enable-aggregator-routing": "true",  # it then calls a Service's pod, so a headless Service works too
            "proxy-client-cert-file": "pki/front-proxy-client.crt",
            "proxy-client-key-file": "pki/front-proxy-client.key",
            "requestheader-client-ca-file": "pki/front-proxy-ca.crt",
            "requestheader-allowed-names": pki.FRONT_PROXY_CLIENT,
            "requestheader-username-headers": "X-Remote-User",
            "requestheader-group-headers": "X-Remote-Group",
            "requestheader-extra-headers-prefix": "X-Remote-Extra-",
            "allow-privileged": "true",
            "admission-control-config-file": self._write_config("admission.json", admission),
            "disable-admission-plugins": "TaintNodesByCondition",  # simulated nodes are born ready
            "enable-priority-and-fairness": "false",
            "profiling": "false",
        }
        if self._apis:
            flags["runtime-config"] = ",".join(f"{api}=true" for api in self._apis)
        # With WatchList, a watch that gives no resourceVersion waits for a progress report that etcd 3.4 never sends.
        self._start("kube-apiserver", flags | _gate_flags({"WatchList": False, **self._gates}), folder.path)

    def start_controller_manager(self) -> None:
        flags = {
            "kubeconfig": _OWN_KUBECONFIG,
            "leader-elect": "false",
            "secure-port": 0,
            "root-ca-file": "pki/ca.crt",
            "service-account-private-key-file": "pki/service-accounts.key",
            "cluster-signing-cert-file": "pki/ca.crt",
            "cluster-signing-key-file": "pki/ca.key",
            "flex-volume-plugin-dir": "volume-plugins",  # the default is a system folder, which it would create
            "node-monitor-grace-period": f"{self.grace_seconds}s",
            "node-monitor-period": f"{_monitor_seconds(self.grace_seconds):g}s",
            "controllers": "*,-ttl-controller",  # it rewrites every node, for a cache that only real kubelets have
            "kube-api-qps": _CLIENT_RATE["qps"],
            "kube-api-burst": _CLIENT_RATE["burst"],
        }
        self._start("kube-controller-manager", flags | _gate_flags(self._gates), self._folder.path)

    def start_scheduler(self, settings: Mapping[str, object]) -> None:
        config = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": {"kubeconfig": _OWN_KUBECONFIG, **_CLIENT_RATE},
            "leaderElection": {"leaderElect": False},
            **settings,
        }
        flags = {"config": self._write_config("scheduler.json", config), "secure-port": 0}
        self._start("kube-scheduler", flags | _gate_flags(self._gates), self._folder.path)

    async def restart_scheduler(self, settings: Mapping[str, object]) -> None:
        """It reads its profiles only when it starts. The old process ends first, since two could book one GPU twice."""
        await self._children.stop("kube-scheduler")
        self.start_scheduler(settings)

    def _write_config(self, name: str, content: object) -> str:
        write_private(self._folder.path / name, json.dumps(content, indent=2).encode())
        return name

    def _start(self, program: str, flags: Mapping[str, object], cwd: Path) -> None:
        command = [str(self._binaries[program]), *(f"--{name}={value}" for name, value in flags.items())]
        self._children.start(Program(command, cwd))


def _egress_selector(folder: StateFolder) -> dict[str, object]:
    """The paths are relative to the API server's working folder, since a socket's whole path may be too long."""
    tunnels = {"cluster": folder.cluster_tunnel, "controlplane": folder.webhook_url_tunnel}
    selections = [
        {"name": name, "connection": {"proxyProtocol": "HTTPConnect", "transport": {"uds": {"udsName": path.name}}}}
        for name, path in tunnels.items()
    ]
    return {
        "apiVersion": "apiserver.k8s.io/v1beta1",
        "kind": "EgressSelectorConfiguration",
        "egressSelections": selections,
    }


def _gate_flags(gates: Mapping[str, bool]) -> dict[str, object]:
    if not gates:
        return {}
    return {"feature-gates": ",".join(f"{name}={str(is_on).lower()}" for name, is_on in gates.items())}
