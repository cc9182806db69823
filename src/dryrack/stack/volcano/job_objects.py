"""The PodGroup, pods and plugin objects of a Volcano Job."""

import copy

from dryrack.kube.objects import Obj, annotations_of, dig, key_of, labels_of, name_of, uid_of
from dryrack.kube.resources import NETWORK_POLICIES, POD_GROUPS
from dryrack.ssh_keys import key_pair
from dryrack.stack.owned import add_env, add_volume, named
from dryrack.stack.volcano.groups import GROUP_ANNOTATION, TASK_LABEL, as_quantities, demand

PLUGINS = {
    "env": {},
    "svc": {"publish-not-ready-addresses": "false", "disable-network-policy": "false", "inject-hosts-env": "true"},
    "ssh": {"ssh-key-file-path": "/root/.ssh", "ssh-private-key": "", "ssh-public-key": "", "ssh-port": "22"},
    "mpi": {"master": "master", "worker": "worker", "port": "22"},
    "pytorch": {"master": "master", "worker": "worker", "port": "23456"},
}
RETRY_ANNOTATION = "volcano.sh/job-retry-count"


def plugin_flags(spec: Obj, plugin: str) -> dict[str, str]:
    given = (argument.lstrip("-").partition("=") for argument in spec["plugins"][plugin])
    return PLUGINS[plugin] | {name: value if assigned else "true" for name, assigned, value in given}


def group_name(job: Obj) -> str:
    return f"{name_of(job)}-{uid_of(job)}"


def pod_names(job: Obj, task: Obj) -> list[str]:
    return [f"{name_of(job)}-{task['name']}-{index}" for index in range(task["replicas"])]


def pod_group(job: Obj) -> Obj:
    spec = job["spec"]
    required = [task["template"]["spec"] for task in spec["tasks"] for _ in range(task.get("minAvailable", 0))]
    spare = [
        task["template"]["spec"] for task in spec["tasks"] for _ in range(task.get("minAvailable", 0), task["replicas"])
    ]
    wanted = {
        "minMember": spec.get("minAvailable", 0),
        "minTaskMember": {task["name"]: task.get("minAvailable", 0) for task in spec["tasks"]},
        "minResources": as_quantities(demand([*required, *spare][: spec.get("minAvailable", 0)])),
        "queue": spec["queue"],
    }
    wanted |= {key: spec[key] for key in spec.keys() & {"priorityClassName"}}
    group = named(POD_GROUPS.api_version, POD_GROUPS.kind, group_name(job), labels_of(job), spec=wanted)
    group["metadata"]["annotations"] = {
        key: text for key, text in annotations_of(job).items() if "last-applied" not in key
    }
    return group


def service_objects(job: Obj) -> list[Obj]:
    name, flags = name_of(job), plugin_flags(job["spec"], "svc")
    selector = {"volcano.sh/job-name": name, "volcano.sh/job-namespace": key_of(job).namespace}
    service = {
        "clusterIP": "None",
        "selector": selector,
        "publishNotReadyAddresses": flags["publish-not-ready-addresses"] == "true",
    }
    own_pods = {"podSelector": {"matchLabels": selector}}
    policy = named(
        NETWORK_POLICIES.api_version, NETWORK_POLICIES.kind, name, spec=own_pods | {"ingress": [{"from": [own_pods]}]}
    )
    objects = [
        named("v1", "Service", name, spec=service),
        named("v1", "ConfigMap", f"{name}-svc", data=_host_lists(job)),
    ]
    return objects if flags["disable-network-policy"] == "true" else [*objects, policy]


def ssh_secret(job: Obj) -> Obj:
    flags = plugin_flags(job["spec"], "ssh")
    private, public = (
        (flags["ssh-private-key"], flags["ssh-public-key"]) if flags["ssh-private-key"] else key_pair(use_rsa=True)
    )
    hosts = "".join(
        f"Host {host.partition('.')[0]}\n  HostName {host}\n"
        for task in job["spec"]["tasks"]
        for host in _hosts(job, task)
    )
    config = f"StrictHostKeyChecking no\nUserKnownHostsFile /dev/null\nPort {flags['ssh-port']}\n{hosts}"
    files = {"id_rsa": private, "id_rsa.pub": public, "authorized_keys": public, "config": config}
    return named("v1", "Secret", f"{name_of(job)}-ssh", stringData=files)


def task_pod(job: Obj, task: Obj, index: int) -> Obj:
    template, name = copy.deepcopy(task["template"]), name_of(job)
    spec, pod = template["spec"], f"{name}-{task['name']}-{index}"
    common = {
        "volcano.sh/job-name": name,
        "volcano.sh/queue-name": job["spec"]["queue"],
        TASK_LABEL: task["name"],
        "volcano.sh/task-index": str(index),
    }
    annotations = {
        GROUP_ANNOTATION: group_name(job),
        RETRY_ANNOTATION: str(dig(job, "status", "retryCount", default=0)),
        "volcano.sh/job-version": str(dig(job, "status", "version", default=0)),
        "volcano.sh/template-uid": f"{name}-{task['name']}",
    }
    for field in job["spec"].keys() & {"schedulerName", "priorityClassName"}:
        spec.setdefault(field, job["spec"][field])
    for number, volume in enumerate(job["spec"].get("volumes", ())):
        claim = {"claimName": volume["volumeClaimName"]}
        add_volume(spec, spec["containers"], f"job-volume-{number}", volume["mountPath"], persistentVolumeClaim=claim)
    _apply_plugins(job, task, index, pod, spec)
    labels = labels_of(template) | common | {"volcano.sh/job-namespace": key_of(job).namespace}
    made = named("v1", "Pod", pod, labels, spec=spec)
    made["metadata"]["annotations"] = annotations_of(template) | common | annotations
    return made


def _apply_plugins(job: Obj, task: Obj, index: int, pod: str, spec: Obj) -> None:
    name, plugins = (
        name_of(job),
        {plugin: plugin_flags(job["spec"], plugin) for plugin in job["spec"].get("plugins", ())},
    )
    containers, tasks = (
        [*spec.get("initContainers", ()), *spec["containers"]],
        {one["name"]: one for one in job["spec"]["tasks"]},
    )
    if "env" in plugins:
        add_env(containers, VK_TASK_INDEX=index, VC_TASK_INDEX=index)
    if flags := plugins.get("svc"):
        spec |= {"hostname": spec.get("hostname") or pod, "subdomain": spec.get("subdomain") or name}
        add_volume(spec, containers, "volcano-svc", "/etc/volcano", configMap={"name": f"{name}-svc"})
        injected = [key for key in _host_lists(job) if key.startswith("VC_") and flags["inject-hosts-env"] == "true"]
        add_env(containers, **{key: {"configMapKeyRef": {"name": f"{name}-svc", "key": key}} for key in injected})
    if flags := plugins.get("ssh"):
        path = flags["ssh-key-file-path"]
        add_volume(
            spec,
            containers,
            "volcano-ssh",
            path,
            secret={"secretName": f"{name}-ssh", "defaultMode": 0o600 if path == "/root/.ssh" else 0o644},
        )
    if flags := plugins.get("mpi"):
        _add_port(spec, "mpijob-port", flags["port"])
        if task["name"] == flags["master"] and flags["worker"] in tasks:
            add_env(containers, MPI_HOST=",".join(_hosts(job, tasks[flags["worker"]])))
    if (flags := plugins.get("pytorch")) and flags["master"] in tasks:
        _add_port(spec, "pytorchjob-port", flags["port"])
        world = sum(tasks[role]["replicas"] for role in tasks.keys() & {flags["master"], flags["worker"]})
        rank = index + 1 if task["name"] == flags["worker"] else 0
        add_env(
            spec["containers"],
            MASTER_ADDR=f"{name}-{flags['master']}-0.{name}",
            MASTER_PORT=flags["port"],
            WORLD_SIZE=world,
            RANK=rank,
        )


def _add_port(spec: Obj, name: str, port: str) -> None:
    ports = spec["containers"][0].setdefault("ports", [])
    if port.isdecimal() and all(entry.get("containerPort") != int(port) for entry in ports):
        ports.append({"name": name, "containerPort": int(port)})


def _hosts(job: Obj, task: Obj) -> list[str]:
    return [f"{pod}.{name_of(job)}" for pod in pod_names(job, task)]


def _host_lists(job: Obj) -> dict[str, str]:
    lists: dict[str, str] = {}
    for task in job["spec"]["tasks"]:
        name, hosts = task["name"].replace("-", "_"), _hosts(job, task)
        lists |= {
            f"{name}.host": "\n".join(hosts),
            f"VC_{name.upper()}_HOSTS": ",".join(hosts),
            f"VC_{name.upper()}_NUM": str(len(hosts)),
        }
    return lists
