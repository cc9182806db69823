"""The command lines of etcd, kube-apiserver, kube-controller-manager and kube-scheduler."""

import json
import os
from collections.abc import Mapping
from pathlib import Path

from dryrack.cluster.binaries import Binaries
from dryrack.cluster.children import Children
from dryrack.cluster.credentials import kubeconfig, webhook_kubeconfig
from dryrack.cluster.folders import ClusterFolder
from dryrack.cluster.state import write_private
from dryrack.node.addresses import SERVICE_NETWORK

_CLIENT_RATE = {"qps": 2000, "burst": 4000}
_LARGE = 500  # nodes


def grace_seconds(node_count: int) -> int:
    """How long a node may be silent. Kubernetes' default would have a large cluster do little but renew leases."""
    return 100 if node_count > _LARGE else 50


def _go_settings(node_count: int) -> dict[str, str]:
    """Collecting less often saves a large cluster a tenth of its time, and slows the start of a small one."""
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return {"GOGC": "400" if node_count > _LARGE else "200", "GOMEMLIMIT": str(memory // 4)}


class ControlPlane:
    def __init__(
        self,
        folder: ClusterFolder,
        binaries: Binaries,
        children: Children,
        gates: Mapping[str, bool],
        api_port: int,
        node_count: int,
    ) -> None:
        self.grace_seconds, self._env = grace_seconds(node_count), _go_settings(node_count)
        self._folder, self._binaries, self._children, self._api_port = folder, binaries, children, api_port
        self._gates = (
            {"feature-gates": ",".join(f"{name}={str(on).lower()}" for name, on in gates.items())} if gates else {}
        )
        self._etcd = folder.path / "etcd"
        self.server = f"https://127.0.0.1:{api_port}"

    def start_etcd(self) -> None:
        """It listens only on Unix sockets, in a folder that no one else can enter."""
        self._etcd.mkdir(mode=0o700, exist_ok=True)
        client, peer = "unix://client:0", "unix://peer:0"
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
            "snapshot-count": 10000,
            "logger": "zap",
            "log-level": "warn",
        }
        self._start("etcd", flags, self._etcd)

    def start_api_server(self, endpoint_port: int) -> None:
        from dryrack.cluster import pki  # slow to import, so etcd goes first

        folder = self._folder
        pki.ensure_pki(folder.pki)
        write_private(folder.kubeconfig, kubeconfig(folder, self.server))
        write_private(folder.path / "webhooks.kubeconfig", webhook_kubeconfig(folder, f"127.0.0.1:{endpoint_port}"))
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
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "secure-port": self._api_port,
            "endpoint-reconciler-type": "none",
            "tls-cert-file": "pki/apiserver.crt",
            "tls-private-key-file": "pki/apiserver.key",
            "client-ca-file": "pki/ca.crt",
            "anonymous-auth": "false",
            "authorization-mode": "RBAC",
            "service-account-issuer": "https://kubernetes.default.svc.cluster.local",
            "service-account-key-file": "pki/service-accounts.key",
            "service-account-signing-key-file": "pki/service-accounts.key",
            "service-cluster-ip-range": SERVICE_NETWORK,
            "kubelet-certificate-authority": "pki/endpoint-ca.crt",
            "kubelet-client-certificate": "pki/endpoint-client.crt",
            "kubelet-client-key": "pki/endpoint-client.key",
            "kubelet-preferred-address-types": "InternalIP",
            "allow-privileged": "true",
            "admission-control-config-file": self._write_config("admission.json", admission),
            "disable-admission-plugins": "TaintNodesByCondition",  # simulated nodes are born ready
            "enable-priority-and-fairness": "false",
            "profiling": "false",
        }
        if "=true" in self._gates.get("feature-gates", ""):
            flags["runtime-config"] = "api/all=true"  # the scheduler waits for ever if a gate's alpha API is missing
        # With WatchList, a watch that gives no resourceVersion waits for a progress report that etcd 3.4 never sends.
        gates = ",".join(filter(None, ("WatchList=false", self._gates.get("feature-gates"))))
        self._start("kube-apiserver", flags | {"feature-gates": gates}, folder.path)

    def start_controller_manager(self) -> None:
        flags = {
            "kubeconfig": "kubeconfig",
            "leader-elect": "false",
            "secure-port": 0,
            "root-ca-file": "pki/ca.crt",
            "service-account-private-key-file": "pki/service-accounts.key",
            "cluster-signing-cert-file": "pki/ca.crt",
            "cluster-signing-key-file": "pki/ca.key",
            "flex-volume-plugin-dir": "volume-plugins",  # the default is a system folder, which it would create
            "node-monitor-grace-period": f"{self.grace_seconds}s",
            "controllers": "*,-ttl-controller",  # it rewrites every node, for a cache that only real kubelets have
            "kube-api-qps": _CLIENT_RATE["qps"],
            "kube-api-burst": _CLIENT_RATE["burst"],
        }
        self._start("kube-controller-manager", flags | self._gates, self._folder.path)

    def start_scheduler(self, settings: Mapping[str, object]) -> None:
        config = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": {"kubeconfig": "kubeconfig", **_CLIENT_RATE},
            "leaderElection": {"leaderElect": False},
            **settings,
        }
        flags = {"config": self._write_config("scheduler.json", config), "secure-port": 0}
        self._start("kube-scheduler", flags | self._gates, self._folder.path)

    def _write_config(self, name: str, content: object) -> str:
        write_private(self._folder.path / name, json.dumps(content, indent=2).encode())
        return name

    def _start(self, program: str, flags: Mapping[str, object], cwd: Path) -> None:
        self._children.start(
            [self._binaries[program], *(f"--{name}={value}" for name, value in flags.items())], cwd, self._env
        )
