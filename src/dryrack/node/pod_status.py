"""A pod's status as a function of its containers."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from dryrack.kube.objects import Obj, condition_of, timestamp


class ContainerFacts(Protocol):
    name: str
    id: str
    state: Obj
    last_state: Obj
    restarts: int
    started: bool
    ready: bool

    @property
    def role(self) -> str: ...
    @property
    def spec(self) -> Obj: ...
    @property
    def exit_code(self) -> int | None: ...
    @property
    def has_run(self) -> bool: ...


class Ending(NamedTuple):
    """The pod is over. With a reason it has failed, whatever its containers did."""

    reason: str = ""
    message: str = ""


def pod_status(
    pod: Obj,
    containers: Sequence[ContainerFacts],
    *,
    ip: str,
    host_ip: str,
    start_time: str,
    ending: Ending | None,
    previous: Obj,
) -> Obj:
    apps = [container for container in containers if container.role == "app"]
    inits = [container for container in containers if container.role != "app"]
    phase = "Running" if all(container.has_run for container in apps) else "Pending"
    if ending:
        phase = "Succeeded" if not ending.reason and all(container.exit_code == 0 for container in apps) else "Failed"
    status: Obj = {
        "phase": phase,
        "conditions": _stamped(_conditions(pod, inits, apps, phase, has_sandbox=bool(ip) and not ending), previous),
        "hostIP": host_ip,
        "hostIPs": [{"ip": host_ip}],
        "startTime": start_time,
        "observedGeneration": pod["metadata"].get("generation", 0),
        "containerStatuses": [_container_status(container) for container in apps],
    }
    if inits:
        status["initContainerStatuses"] = [_container_status(container) for container in inits]
    if ip:
        status |= {"podIP": ip, "podIPs": [{"ip": ip}]}
    return status | (ending._asdict() if ending and ending.reason else {})


def _conditions(
    pod: Obj, inits: list[ContainerFacts], apps: list[ContainerFacts], phase: str, *, has_sandbox: bool
) -> dict[str, tuple[str, str] | None]:
    """For each condition, None if it holds, or else its reason and message."""
    done = "PodCompleted" if phase == "Succeeded" else "PodFailed" if phase == "Failed" else ""
    past_init = any(container.has_run for container in apps)
    incomplete = [
        c.name for c in inits if not past_init and not (c.started if c.role == "sidecar" else c.exit_code == 0)
    ]
    unready = [container.name for container in (*inits, *apps) if container.role != "init" and not container.ready]
    containers_ready = (done, "") if done else _lacking("ContainersNotReady", "containers with unready status", unready)
    gates = [gate["conditionType"] for gate in pod["spec"].get("readinessGates", ())]
    closed = [gate for gate in gates if condition_of(pod, gate).get("status") != "True"]
    return {
        "PodReadyToStartContainers": None if has_sandbox else ("", ""),
        "Initialized": _lacking("ContainersNotInitialized", "containers with incomplete status", incomplete),
        "Ready": containers_ready or _lacking("ReadinessGatesNotReady", "readiness gates that are not true", closed),
        "ContainersReady": containers_ready,
        "PodScheduled": None,
    }


def _lacking(reason: str, what: str, names: list[str]) -> tuple[str, str] | None:
    return (reason, f"{what}: [{' '.join(names)}]") if names else None


def _stamped(conditions: dict[str, tuple[str, str] | None], previous: Obj) -> list[Obj]:
    stamped = []
    for kind, problem in conditions.items():
        status, before = "False" if problem else "True", condition_of({"status": previous}, kind)
        since = before.get("lastTransitionTime") if before.get("status") == status else None
        reason, message = problem or ("", "")
        # Nulls make the patch remove an earlier reason.
        details = {"reason": reason or None, "message": message or None}
        stamped.append({"type": kind, "status": status, "lastTransitionTime": since or timestamp(), **details})
    return stamped


def _container_status(container: ContainerFacts) -> Obj:
    status = {
        "name": container.name,
        "image": container.spec["image"],
        "imageID": "",
        "state": container.state,
        "lastState": container.last_state,
        "restartCount": container.restarts,
        "started": container.started,
        "ready": container.ready,
    }
    return status | ({"containerID": container.id} if container.id else {})
