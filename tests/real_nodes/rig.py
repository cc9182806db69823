"""Real kubelets and containerds under a plain control plane. It must run under `isolated.sh`."""

import json
import os
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from harness import eventually
from peers import prefix_of
from plain_cluster import PlainCluster
from pyroute2 import IPRoute
from real_nodes.images import AGENT, PAUSE, write_images

from dryrack.kube.objects import is_ready

REPOSITORY = Path(__file__).parents[2]
CHART = REPOSITORY / "deploy/chart"
OUR_IMAGE = ("--set", "image.repository={},image.tag={}".format(*AGENT.split(":")))
_GATEWAY, _API_ADDRESS = "172.30.0.1", "10.96.0.1"  # the API server has its Service's address, so no proxy is needed
_PROGRAMS = prefix_of("nodes")
_ENV = {"PATH": f"{os.environ['PATH']}:{_PROGRAMS}/bin:{_PROGRAMS}/debian/usr/bin:/usr/sbin:/sbin"}
_CONTAINERD = """
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{pause}"
restrict_oom_score_adj = true
disable_apparmor = true
enable_cdi = true
cni = {{bin_dir = "{plugins}", conf_dir = "{folder}/cni"}}
"""


class RealNode:
    def __init__(self, name, number, cluster, cleanup):
        self.name, self._number, self._cluster, self._cleanup = name, number, cluster, cleanup
        self._address, self._pods = f"172.30.0.{10 + number}", f"10.200.{number}.0/24"
        self._folder = cluster.folder.path / name
        self._configure()
        enter_cgroups = "".join(f"echo $$ > {group}/cgroup.procs; " for group in self._make_cgroups())
        unshare = "unshare --net --mount --pid --uts --ipc --cgroup --fork --mount-proc --kill-child"
        script = Path(__file__).with_name("node.sh")
        outer = self._start(
            "containerd", "sh", "-ec", f'{enter_cgroups}exec {unshare} sh "$@"', "-", script, name, self._folder
        )
        self.pid = int(eventually(Path(f"/proc/{outer.pid}/task/{outer.pid}/children").read_text))
        self._connect()

    def path(self, inside):
        return Path(f"/proc/{self.pid}/root{inside}")

    def command(self, *words):
        return ["nsenter", "--all", f"--target={self.pid}", *map(str, words)]

    def run(self, *words):
        done = subprocess.run(self.command(*words), env=_ENV, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr + (self._folder / "containerd.log").read_text()[-1000:]
        return done.stdout

    def load(self, *images):
        eventually(self.path("/run/containerd/containerd.sock").exists)
        for image in images:
            eventually(lambda: self.run("ctr", "--namespace=k8s.io", "images", "import", image))  # noqa: B023

    def start_kubelet(self):
        flags = (
            f"--config={self._folder}/kubelet.json",
            f"--kubeconfig={self._cluster.kubeconfig}",
            f"--node-ip={self._address}",
        )
        # Its cgroup must be inside the node's, and its id is needed to end it.
        enter = "for group in /sys/fs/cgroup/*/cgroup.procs; do echo $$ > $group; done; echo $$ > /run/kubelet.pid"
        self._start("kubelet", *self.command("sh", "-c", f'{enter}; exec kubelet "$@"', "-", *flags))

    def restart_kubelet(self):
        self.run("sh", "-c", "pid=$(cat /run/kubelet.pid); kill -9 $pid; while [ -e /proc/$pid ]; do sleep 0.05; done")
        self.start_kubelet()

    def _start(self, name, *command):
        with (self._folder / f"{name}.log").open("ab") as log:
            process = subprocess.Popen(command, env=_ENV, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        self._cleanup.callback(process.wait)
        self._cleanup.callback(process.kill)
        return process

    def _configure(self):
        (self._folder / "cni").mkdir(parents=True)
        plugins = next(_PROGRAMS.glob("**/host-local")).parent
        network = {
            "type": "ptp",
            "ipam": {"type": "host-local", "subnet": self._pods, "routes": [{"dst": "0.0.0.0/0"}]},
        }
        kubelet = {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
            "authentication": {"x509": {"clientCAFile": str(self._cluster.folder.pki / "endpoint-ca.crt")}},
            "authorization": {"mode": "AlwaysAllow"},
            "cgroupDriver": "cgroupfs",
            "failCgroupV1": False,
            "failSwapOn": False,
            "oomScoreAdj": 0,
            "makeIPTablesUtilChains": False,
            "resolvConf": "",
            "nodeStatusUpdateFrequency": "1s",
        }
        (self._folder / "containerd.toml").write_text(
            _CONTAINERD.format(pause=PAUSE, plugins=plugins, folder=self._folder)
        )
        (self._folder / "cni/pods.conf").write_text(json.dumps({"cniVersion": "1.0.0", "name": "pods", **network}))
        (self._folder / "kubelet.json").write_text(json.dumps(kubelet))

    def _make_cgroups(self):
        mounts = [line.split() for line in Path("/proc/mounts").read_text().splitlines()]
        roots = [mount[1] for mount in mounts if mount[2] == "cgroup"] or ["/sys/fs/cgroup"]
        for root in roots:
            (group := Path(tempfile.mkdtemp(prefix="dryrack-", dir=root))).chmod(0o755)
            self._cleanup.callback(eventually, lambda group=group: _remove_cgroup(group))
            for setting in (path for name in ("cpuset.cpus", "cpuset.mems") if (path := Path(root, name)).exists()):
                (group / setting.name).write_text(setting.read_text())
            yield group

    def _connect(self):
        with IPRoute() as links:
            links.link("add", ifname=self.name, kind="veth", peer={"ifname": "eth0", "net_ns_pid": self.pid})
            links.link("set", ifname=self.name, master=links.link_lookup(ifname="rack")[0], state="up")
            links.route("add", dst=self._pods, gateway=self._address)
        ip = f"nsenter --net --target={self.pid} {next(_PROGRAMS.glob('debian/**/bin/busybox'))} ip"
        for step in (
            "link set lo up",
            "link set eth0 up",
            f"addr add {self._address}/24 dev eth0",
            f"route add default via {_GATEWAY}",
        ):
            subprocess.run(f"{ip} {step}".split(), check=True)


def _remove_cgroup(group):
    with suppress(OSError):
        for folder, _, _ in os.walk(group, topdown=False):
            os.rmdir(folder)
    return not group.exists()


class Rig:
    def __init__(self, cluster, nodes):
        self.cluster, self.nodes, self.space = cluster, nodes, cluster.space("default")

    def helm(self, *arguments):
        env = _ENV | {"HOME": str(self.cluster.folder.home), "KUBECONFIG": str(self.cluster.kubeconfig)}
        done = subprocess.run(["helm", *map(str, arguments)], env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout


@contextmanager
def real_nodes(*names):
    with IPRoute() as links:
        assert [link.get("ifname") for link in links.get_links() if link.get("state") == "up"] == [], (
            "use `make test-nodes`"
        )
        links.link("add", ifname="rack", kind="bridge")
        for name in ("lo", "rack"):
            links.link("set", ifname=name, state="up")
        for address, length in ((_GATEWAY, 24), (_API_ADDRESS, 32)):
            links.addr("add", index=links.link_lookup(ifname="rack")[0], address=address, prefixlen=length)
    Path("/proc/sys/net/ipv4/ip_forward").write_text("1")
    with PlainCluster(_API_ADDRESS, 443) as cluster, ExitStack() as cleanup:
        images = write_images(cluster.folder.path)
        rig = Rig(cluster, {name: RealNode(name, number, cluster, cleanup) for number, name in enumerate(names)})
        for node in rig.nodes.values():
            node.load(*images)
            node.start_kubelet()
        eventually(lambda: all(is_ready(rig.space.node(name) or {}) for name in names), 90)
        yield rig
