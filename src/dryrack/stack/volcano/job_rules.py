"""A Volcano Job's defaults, and the reasons to refuse one, in Volcano's words."""

import copy
from collections import Counter
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter

from dryrack.kube.objects import Obj, dig
from dryrack.stack.volcano.groups import Groups
from dryrack.stack.volcano.job_objects import PLUGINS, plugin_flags

_EVENTS = ("*", "PodFailed", "PodEvicted", "PodPending", "Unknown", "TaskCompleted", "TaskFailed", "JobUpdated")
_ACTIONS = ("AbortJob", "RestartJob", "RestartTask", "RestartPod", "TerminateJob", "CompleteJob", "ResumeJob")
_IMPLIED_PLUGINS = {"mpi": ("svc", "ssh"), "pytorch": ("svc",)}
_NOT_SIMULATED_PLUGINS = ("tensorflow", "ray", "hcclrank")
_MAX_POD_NAME = 63


def with_defaults(given: Obj) -> Obj:
    spec = copy.deepcopy(given)
    for index, task in enumerate(spec.get("tasks", ())):
        task.setdefault("name", f"default{index}")
        task.setdefault("minAvailable", task["replicas"])
        task["maxRetry"] = task.get("maxRetry") or 3
    spec["minAvailable"] = spec.get("minAvailable") or sum(task["minAvailable"] for task in spec.get("tasks", ()))
    spec["maxRetry"] = spec.get("maxRetry") or 3
    for implied in (name for plugin in list(spec.get("plugins", ())) for name in _IMPLIED_PLUGINS.get(plugin, ())):
        spec["plugins"].setdefault(implied, [])
    return spec


def creation_problems(name: str, spec: Obj, groups: Groups) -> list[str]:
    if not (tasks := spec.get("tasks")):
        return ["No task specified in job spec"]
    if "mpi" in spec.get("plugins", ()) and plugin_flags(spec, "mpi")["master"] not in (task["name"] for task in tasks):
        return ["The specified mpi master task was not found"]
    problems = [
        *_size_problems(name, spec),
        *_policy_problems(spec),
        *_volume_problems(spec),
        *queue_problems(spec["queue"], groups),
    ]
    problems += [
        f"duplicated task name {task};" for task, count in Counter(task["name"] for task in tasks).items() if count > 1
    ]
    for plugin in spec.get("plugins", {}).keys() - PLUGINS:
        missing = (
            "dryrack does not simulate the job plugin"
            if plugin in _NOT_SIMULATED_PLUGINS
            else "unable to find job plugin"
        )
        problems.append(f"{missing}: {plugin};")
    if "networkTopology" in spec or any("partitionPolicy" in task for task in tasks):
        problems.append(
            "dryrack does not simulate networkTopology or partitionPolicy; use pod affinity on nvidia.com/gpu.clique;"
        )
    try:
        TopologicalSorter({task["name"]: dig(task, "dependsOn", "name", default=()) for task in tasks}).prepare()
    except CycleError:
        problems.append("job has dependencies between tasks, but doesn't form a directed acyclic graph(DAG);")
    return problems


def update_problems(name: str, old: Obj, new: Obj) -> list[str]:
    def fixed(spec: Obj) -> Obj:
        tasks = [task | {"replicas": 0, "minAvailable": 0} for task in spec["tasks"]]
        return spec | {"minAvailable": 0, "priorityClassName": "", "tasks": tasks}

    if len(new.get("tasks", ())) != len(old["tasks"]):
        return ["job updates may not add or remove tasks"]
    if fixed(with_defaults(new)) != fixed(with_defaults(old)):
        return [
            (
                "job updates may not change fields other than `minAvailable`, "
                "`tasks[*].replicas under spec` and `PriorityClassName`"
            )
        ]
    return list(_size_problems(name, with_defaults(new)))


def queue_problems(queue: str, groups: Groups) -> Iterator[str]:
    if groups.queue(queue) is None:
        yield f'unable to find job queue: queue.scheduling.volcano.sh "{queue}" not found;'
    elif queue == "root":
        yield "can not submit job to root queue;"
    elif children := groups.children_of(queue):
        yield f"can only submit job to leaf queue, queue `{queue}` has {len(children)} child queues;"


def _size_problems(name: str, spec: Obj) -> Iterator[str]:
    for task in spec["tasks"]:
        if task["minAvailable"] > task["replicas"]:
            yield f"'minAvailable' is greater than 'replicas' in task: {task['name']}, job: {name};"
        if len(pod := f"{name}-{task['name']}-{max(task['replicas'] - 1, 0)}") > _MAX_POD_NAME:
            yield (
                f"create pod with name {pod} validate failed [name part must "
                f"be no more than {_MAX_POD_NAME} characters];"
            )
    if spec["minAvailable"] > sum(task["replicas"] for task in spec["tasks"]):
        yield "job 'minAvailable' should not be greater than total replicas in tasks;"


def _policy_problems(spec: Obj) -> Iterator[str]:
    for policies in (holder.get("policies", ()) for holder in (spec, *spec["tasks"])):
        triggers: list[object] = []
        for policy in policies:
            events = events_of(policy)
            checks = {
                "must not specify event and exitCode simultaneously": events and "exitCode" in policy,
                "either event and exitCode should be specified": not events and "exitCode" not in policy,
                "invalid policy event": not set(events) <= set(_EVENTS),
                "invalid policy action": policy.get("action") not in _ACTIONS,
                "0 is not a valid error code": policy.get("exitCode") == 0,
                f"duplicate exitCode {policy.get('exitCode')}": policy.get("exitCode") in triggers,
                **{f"duplicate event {event}  across different policy": event in triggers for event in events},
            }
            yield from (f"{problem};" for problem, found in checks.items() if found)
            triggers += events or [policy.get("exitCode", 0)]
        if "*" in triggers and len(triggers) > 1:
            yield "if there's * here, no other policy should be here;"


def events_of(policy: Obj) -> list[str]:
    return list(dict.fromkeys(filter(None, [policy.get("event"), *policy.get("events", ())])))


def _volume_problems(spec: Obj) -> Iterator[str]:
    paths = [volume.get("mountPath") for volume in spec.get("volumes", ())]
    for volume, path in zip(spec.get("volumes", ()), paths, strict=True):
        if not path or paths.count(path) > 1:
            yield f"duplicated mountPath: {path};" if path else "mountPath is required;"
        if "volumeClaim" in volume:
            yield "dryrack has no storage provisioner for volumeClaim; name a bound claim in volumeClaimName;"
        elif not volume.get("volumeClaimName"):
            yield "either VolumeClaim or VolumeClaimName must be specified;"
