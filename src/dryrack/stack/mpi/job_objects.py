"""What an MPIJob consists of, as functions of its spec."""

import copy
import re
from collections.abc import Iterator

from dryrack.kube.objects import Obj, annotations_of, dig, key_of, labels_of, name_of
from dryrack.kube.resources import JOBS, POD_GROUPS
from dryrack.ssh_keys import key_pair
from dryrack.stack.owned import add_env, add_volume, named
from dryrack.stack.volcano.groups import GROUP_ANNOTATION, SCHEDULER, as_quantities, demand

OPERATOR = "kubeflow.org/mpi-operator"
LABEL = "training.kubeflow.org/"
_HOSTFILE, _SSH_ARGUMENTS = "/etc/mpi/hostfile", "-o ConnectionAttempts=10"
_SSH_FILES = (("ssh-privatekey", "id_rsa"), ("ssh-publickey", "id_rsa.pub"), ("ssh-publickey", "authorized_keys"))


class MpiJob:
    def __init__(self, obj: Obj, *, has_volcano: bool) -> None:
        self.obj, self.name, self.spec, self.policy = obj, name_of(obj), obj["spec"], obj["spec"]["runPolicy"]
        self._roles = self.spec["mpiReplicaSpecs"]
        self.workers: int = dig(self._roles, "Worker", "replicas", default=0)
        schedulers = [dig(role, "template", "spec", "schedulerName") for role in self._roles.values()]
        self.is_gang = has_volcano and ("schedulingPolicy" in self.policy or SCHEDULER in schedulers)
        self._selector = {f"{LABEL}operator-name": "mpi-operator", f"{LABEL}job-name": self.name}

    def problems(self) -> Iterator[str]:
        if not re.fullmatch(r"[a-z][-a-z0-9]{0,62}", last := f"{self.name}-worker-{max(self.workers - 1, 0)}"):
            yield (
                f'metadata.name: Invalid value: "{self.name}": will not able to '
                f'create pod and service with invalid DNS label "{last}"'
            )
        if self.policy.get("cleanPodPolicy", "None") not in ("All", "None", "Running"):
            yield 'spec.runPolicy.cleanPodPolicy: Unsupported value: supported values: "All", "None", "Running"'
        if "Launcher" not in self._roles:
            yield "spec.mpiReplicaSpecs[Launcher]: Required value: must have Launcher replica spec"
        for name in sorted(self._roles.keys() & {"Launcher", "Worker"}):
            role, path = self._roles[name], f"spec.mpiReplicaSpecs[{name}]"
            if name == "Launcher" and role.get("replicas", 1) != 1:
                yield f"{path}.replicas: Invalid value: {role['replicas']}: must be 1"
            if name == "Worker" and self.workers < 1:
                yield f"{path}.replicas: Invalid value: {self.workers}: must be greater than or equal to 1"
            if role.get("restartPolicy", "Never") not in ("Never", "OnFailure"):
                yield f'{path}.restartPolicy: Unsupported value: supported values: "Never", "OnFailure"'
            containers = dig(role, "template", "spec", "containers")
            if not isinstance(containers, list) or not containers or not isinstance(containers[0], dict):
                yield f"{path}.template.spec.containers: Required value: must define at least one container"

    def worker_names(self) -> list[str]:
        return [f"{self.name}-worker-{index}" for index in range(self.workers)]

    def service(self) -> Obj:
        spec = {
            "clusterIP": "None",
            "selector": self._selector,
            "publishNotReadyAddresses": self.spec["runLauncherAsWorker"],
        }
        return named("v1", "Service", self.name, {"app": self.name}, spec=spec)

    def config_map(self, running: list[str]) -> Obj:
        def hosts(workers: list[str]) -> list[str]:
            pods = [f"{self.name}-launcher"] * self.spec["runLauncherAsWorker"] + workers
            return [f"{pod}.{self.name}.{key_of(self.obj).namespace}.svc" for pod in pods]

        separator = " slots=" if self.spec["mpiImplementation"] == "OpenMPI" else ":"
        data = {
            "hostfile": "".join(
                f"{host}{separator}{self.spec['slotsPerWorker']}\n" for host in hosts(self.worker_names())
            ),
            "discover_hosts.sh": "#!/bin/sh\n" + "".join(f"echo {host}\n" for host in hosts(sorted(running))),
        }
        return named("v1", "ConfigMap", f"{self.name}-config", {"app": self.name}, data=data)

    def secret(self) -> Obj:
        keys = dict(zip(("ssh-privatekey", "ssh-publickey"), key_pair(use_rsa=False), strict=True))
        return named(
            "v1", "Secret", f"{self.name}-ssh", {"app": self.name}, type="kubernetes.io/ssh-auth", stringData=keys
        )

    def pod_group(self) -> Obj:
        policy = self.policy.get("schedulingPolicy", {})
        specs = [self._roles[role]["template"]["spec"] for role in ["Launcher"] + ["Worker"] * self.workers]
        minimum = policy.get("minAvailable", len(specs))
        spec = {
            "minMember": minimum,
            "minResources": policy.get("minResources") or as_quantities(demand(specs[:minimum])),
            "queue": policy.get("queue") or annotations_of(self.obj).get("scheduling.volcano.sh/queue-name", "default"),
        }
        priority = next(
            filter(None, [policy.get("priorityClass"), *(one.get("priorityClassName") for one in specs)]), None
        )
        return named(
            POD_GROUPS.api_version,
            POD_GROUPS.kind,
            self.name,
            spec=spec | ({"priorityClassName": priority} if priority else {}),
        )

    def worker(self, index: int) -> Obj:
        name = f"{self.name}-worker-{index}"
        template = self._template("Worker", name, "Never", index + self.spec["runLauncherAsWorker"])
        spec, main = template["spec"], template["spec"]["containers"][0]
        if not main.get("command") and not main.get("args"):
            main["command"] = ["/usr/sbin/sshd", "-De"]
        searches = spec.setdefault("dnsConfig", {}).setdefault("searches", [])
        searches.append(f"{self.name}.{key_of(self.obj).namespace}.svc.cluster.local")
        return {"apiVersion": "v1", "kind": "Pod", "metadata": template["metadata"] | {"name": name}, "spec": spec}

    def launcher(self) -> Obj:
        name, as_worker, slots = f"{self.name}-launcher", self.spec["runLauncherAsWorker"], self.spec["slotsPerWorker"]
        template = self._template("Launcher", name, "OnFailure", 0 if as_worker else None)
        first = template["spec"]["containers"][:1]
        variables: dict[str, Obj] = {
            "OpenMPI": {
                "OMPI_MCA_orte_keep_fqdn_hostnames": "true",
                "OMPI_MCA_orte_default_hostfile": _HOSTFILE,
                "OMPI_MCA_plm_rsh_args": _SSH_ARGUMENTS,
                "OMPI_MCA_orte_set_default_slots": slots,
                # The same for Open MPI 5, which no longer reads those names.
                "PRTE_MCA_prte_keep_fqdn_hostnames": "true",
                "PRTE_MCA_prte_default_hostfile": _HOSTFILE,
                "PRTE_MCA_plm_ssh_args": _SSH_ARGUMENTS,
            },
            "Intel": {
                "I_MPI_HYDRA_HOST_FILE": _HOSTFILE,
                "I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS": _SSH_ARGUMENTS,
                "I_MPI_PERHOST": slots,
            },
            "MPICH": {"HYDRA_HOST_FILE": _HOSTFILE, "HYDRA_LAUNCH_EXTRA_ARGS": _SSH_ARGUMENTS},
        }
        add_env(first, **variables[self.spec["mpiImplementation"]])
        if not as_worker:
            add_env(first, NVIDIA_VISIBLE_DEVICES="", NVIDIA_DRIVER_CAPABILITIES="")
        items = [
            {"key": file, "path": file, "mode": mode}
            for file, mode in (("hostfile", 0o444), ("discover_hosts.sh", 0o555))
        ]
        add_volume(
            template["spec"],
            first,
            "mpi-job-config",
            "/etc/mpi",
            configMap={"name": f"{self.name}-config", "items": items},
        )
        copied = self.policy.keys() & {"backoffLimit", "activeDeadlineSeconds", "ttlSecondsAfterFinished", "suspend"}
        spec = {"template": template, "podReplacementPolicy": "Failed"} | {key: self.policy[key] for key in copied}
        return named(JOBS.api_version, JOBS.kind, name, {"app": self.name}, spec=spec)

    def _template(self, role: str, hostname: str, restart_policy: str, index: int | None) -> Obj:
        given = self._roles[role]
        spec, path = copy.deepcopy(given["template"]["spec"]), self.spec["sshAuthMountPath"]
        spec |= {
            "hostname": hostname,
            "subdomain": self.name,
            "restartPolicy": given.get("restartPolicy", restart_policy),
        }
        add_env(spec["containers"][:1], K_MPI_JOB_ROLE=role.lower())
        secret = {"secretName": f"{self.name}-ssh", "items": [{"key": key, "path": file} for key, file in _SSH_FILES]}
        add_volume(
            spec,
            spec["containers"][:1],
            "ssh-auth",
            path,
            secret=secret | ({"defaultMode": 0o600} if path == "/root/.ssh" else {}),
        )
        labels = labels_of(given["template"]) | self._selector | {f"{LABEL}job-role": role.lower()}
        labels |= {} if index is None else {f"{LABEL}replica-index": str(index)}
        annotations = annotations_of(given["template"]) | ({GROUP_ANNOTATION: self.name} if self.is_gang else {})
        return {
            "metadata": {"labels": labels, "annotations": annotations},
            "spec": spec | ({"schedulerName": SCHEDULER} if self.is_gang else {}),
        }
