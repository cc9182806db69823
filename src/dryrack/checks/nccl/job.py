"""One nccl-tests run as plain Kubernetes objects, so that no operator is needed."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from dryrack.checks.findings import Concluded, failed
from dryrack.checks.fleet import GpuNode
from dryrack.checks.nccl.log_reader import NcclLog, read_log
from dryrack.checks.placement import Placement, manifest, pod, with_limits, with_whole_gpus
from dryrack.checks.waiting import output_of, wait_for_pod
from dryrack.checks.workspace import Workspace
from dryrack.kube.objects import Obj, is_ready
from dryrack.ssh_keys import key_pair

NCCL_IMAGE = "ghcr.io/coreweave/nccl-tests:13.2.1-devel-ubuntu24.04-nccl2.30.4-1-61f74e3"
ALL_REDUCE = "/opt/nccl_tests/build/all_reduce_perf"
_SSH = "-o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -o ConnectionAttempts=10"
_JOB_LABEL = "dryrack.dev/nccl-job"


@dataclass(frozen=True, kw_only=True)
class NcclJob:
    name: str
    nodes: Sequence[GpuNode]
    gpus: int  # of each node
    rdma: Mapping[str, Mapping[str, int]]  # the resources to ask for, by node
    test: Sequence[str]
    env: Mapping[str, str]
    image: str
    placement: Placement

    @property
    def hosts(self) -> dict[str, str]:
        """Each worker's node, by the worker's host name."""
        return {f"{self.name}-{index}": node.name for index, node in enumerate(self.nodes)}

    def manifests(self, keys: tuple[str, str] = ("(made for each run)",) * 2) -> list[Obj]:
        """The launcher comes last."""
        service = {"clusterIP": "None", "selector": {_JOB_LABEL: self.name}, "publishNotReadyAddresses": True}
        objects = [
            manifest("v1", "Service", self.name, spec=service),
            manifest("v1", "Secret", self.name, stringData={"id_ecdsa": keys[0], "authorized_keys": keys[1]}),
        ]
        for host, node in zip(self.hosts, self.nodes, strict=True):
            worker = self._pod(host, ["/usr/sbin/sshd", "-De", "-o", "StrictModes=no"], [node.name])
            with_limits(worker["spec"], dict(self.rdma[node.name]))
            objects += [*with_whole_gpus(worker["spec"], host, node, self.gpus), worker]
        return [*objects, self._pod(f"{self.name}-launcher", self._mpirun(), [self.nodes[0].name])]

    async def run(self, workspace: Workspace) -> NcclLog:
        *rest, launcher = self.manifests(key_pair(use_rsa=False))
        await workspace.create(rest)
        await asyncio.gather(*(self._await_worker(workspace, host) for host in self.hosts))
        await workspace.create([launcher])
        _, text = await output_of(workspace, f"{self.name}-launcher", self.placement.timeout)
        return read_log(text.splitlines())

    async def _await_worker(self, workspace: Workspace, host: str) -> None:
        try:
            if not is_ready(await wait_for_pod(workspace, host, self.placement.timeout, is_ready)):
                said = (await output_of(workspace, host, self.placement.timeout))[1].strip()[-300:]
                raise Concluded(
                    failed(f"the worker's sshd ended: {said}", "The image needs sshd, Open MPI and nccl-tests.")
                )
        except Concluded as early:
            raise Concluded(early.finding.on(self.hosts[host])) from None

    def _mpirun(self) -> list[str]:
        hosts = ",".join(f"{host}.{self.name}:{self.gpus}" for host in self.hosts)
        settings = {"plm_rsh_args": _SSH, "orte_keep_fqdn_hostnames": "true", "btl_tcp_if_exclude": "lo"}
        return [
            *(
                "mpirun",
                "--allow-run-as-root",
                "-np",
                str(self.gpus * len(self.nodes)),
                "-H",
                hosts,
                "-bind-to",
                "none",
            ),
            *(word for setting in settings.items() for word in ("-mca", *setting)),
            *("-x", "LD_LIBRARY_PATH"),
            *(word for name, value in self.env.items() for word in ("-x", f"{name}={value}".replace("$", "$$"))),
            *self.test,
        ]

    def _pod(self, name: str, command: list[str], nodes: list[str]) -> Obj:
        spec: Obj = self.placement.pod_spec(command, nodes, image=self.image) | {
            "hostname": name,
            "subdomain": self.name,
        }
        spec["volumes"] = [
            {"name": "ssh", "secret": {"secretName": self.name, "defaultMode": 0o600}},
            {"name": "shm", "emptyDir": {"medium": "Memory"}},
        ]
        spec["containers"][0]["volumeMounts"] = [
            {"name": "ssh", "mountPath": "/root/.ssh"},
            {"name": "shm", "mountPath": "/dev/shm"},
        ]
        made = pod(name, spec)
        made["metadata"]["labels"] = {_JOB_LABEL: self.name}
        return made
