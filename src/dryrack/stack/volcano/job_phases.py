"""A Volcano Job's phases and policies, as functions of its pods."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from dryrack.kube.objects import Obj, dig, is_deleting, labels_of, name_of, parse_duration, timestamp
from dryrack.kube.pods import phase_of
from dryrack.stack.volcano.groups import TASK_LABEL
from dryrack.stack.volcano.job_rules import events_of

ENDINGS = {"Aborting": "Aborted", "Terminating": "Terminated", "Completing": "Completed"}
FINAL = ("Failed", *ENDINGS.values())
PHASE_AFTER = {"AbortJob": "Aborting", "TerminateJob": "Terminating", "CompleteJob": "Completing"} | dict.fromkeys(
    ("RestartJob", "RestartTask", "RestartPod"), "Restarting"
)


class Incident(NamedTuple):
    event: str
    task: str = ""
    pod: str = ""
    exit_code: int | None = None


class Action(NamedTuple):
    name: str
    incident: Incident
    delay: float


def task_of(pod: Obj) -> str:
    return labels_of(pod).get(TASK_LABEL, "")


def incidents(job: Obj, pods: list[Obj], group_phase: str) -> Iterator[Incident]:
    for task in job["spec"]["tasks"]:
        own = [pod for pod in pods if task_of(pod) == task["name"] and not is_deleting(pod)]
        for pod in own:
            containers = dig(pod, "status", "containerStatuses", default=[{}])
            if phase_of(pod) in ("Failed", "Pending"):
                yield Incident(
                    f"Pod{phase_of(pod)}",
                    task["name"],
                    name_of(pod),
                    dig(containers[0], "state", "terminated", "exitCode"),
                )
            elif any(container.get("restartCount", 0) >= task.get("maxRetry", 3) for container in containers):
                yield Incident("TaskFailed", task["name"], name_of(pod))
        if own and sum(phase_of(pod) == "Succeeded" for pod in own) >= task["replicas"]:
            yield Incident("TaskCompleted", task["name"])
    if group_phase == "Unknown":
        yield Incident("Unknown")


def action_for(job: Obj, incident: Incident) -> Action | None:
    """A task's policies come before the job's, and the first match wins."""
    of_task = next((task.get("policies", ()) for task in job["spec"]["tasks"] if task["name"] == incident.task), ())
    for policy in (*of_task, *job["spec"].get("policies", ())):
        matches = {incident.event, "*"} & set(events_of(policy)) or policy.get("exitCode", -1) == incident.exit_code
        if matches and policy["action"] in PHASE_AFTER and (incident.event != "PodPending" or "timeout" in policy):
            return Action(policy["action"], incident, parse_duration(policy.get("timeout", "0")))
    return None


def natural_phase(job: Obj, phase: str, pods: list[Obj]) -> str:
    """Where a Pending or Running job goes when no policy acts."""
    spec, live = job["spec"], [pod for pod in pods if not is_deleting(pod)]
    counts, replicas = Counter(map(phase_of, live)), sum(task["replicas"] for task in spec["tasks"])
    minimum, succeeded = spec.get("minAvailable", 0), counts["Succeeded"]
    if phase == "Pending":
        return "Running" if counts["Running"] + succeeded + counts["Failed"] >= minimum else phase
    if succeeded >= spec.get("minSuccess", replicas + 1):
        return "Completed"
    if replicas and succeeded + counts["Failed"] >= replicas:
        by_task = Counter(task_of(pod) for pod in live if phase_of(pod) == "Succeeded")
        minimums = {task["name"]: task.get("minAvailable", 0) for task in spec["tasks"]}
        short = minimum >= sum(minimums.values()) and any(by_task[task] < count for task, count in minimums.items())
        return "Failed" if short or "minSuccess" in spec or succeeded < minimum else "Completed"
    return "Pending" if counts["Pending"] > replicas - minimum else phase


def job_status(job: Obj, phase: str, pods: list[Obj], action: Action | None = None) -> Obj:
    before = job.get("status", {})
    status = {key: before[key] for key in before.keys() & {"state", "conditions", "retryCount", "version"}}
    if phase != dig(before, "state", "phase"):
        status["state"] = {"phase": phase, "lastTransitionTime": timestamp()}
        status["conditions"] = [
            *status.get("conditions", ())[-19:],
            {"status": phase, "lastTransitionTime": timestamp()},
        ]
    if action:  # stored, so that a restarted controller knows which pods were meant
        target = {"RestartTask": action.incident.task, "RestartPod": action.incident.pod}.get(action.name, "")
        status["state"] = status["state"] | {"reason": action.name, "message": target}
        status["retryCount"] = status.get("retryCount", 0) + (phase == "Restarting")
        status["version"] = status.get("version", 0) + (not target)
    by_task: dict[str, Counter[str]] = {}
    for pod in (pod for pod in pods if not is_deleting(pod)):
        by_task.setdefault(task_of(pod), Counter())[phase_of(pod)] += 1
    return status | {
        **Counter("terminating" if is_deleting(pod) else phase_of(pod).lower() for pod in pods),
        "minAvailable": job["spec"].get("minAvailable", 0),
        "taskStatusCount": {task: {"phase": dict(counts)} for task, counts in by_task.items()},
        "controlledResources": {
            f"plugin-{name}": name for name in job["spec"].get("plugins", ()) if phase not in FINAL
        },
    }
