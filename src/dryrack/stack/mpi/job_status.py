"""An MPIJob's status, as a function of its launcher and workers."""

from collections import Counter

from dryrack.kube.objects import Obj, condition_of, dig, key_of, timestamp
from dryrack.kube.pods import phase_of
from dryrack.stack.mpi.job_objects import MpiJob


def holds(obj: Obj | None, condition: str) -> bool:
    return condition_of(obj or {}, condition).get("status") == "True"


def is_over(job: Obj) -> bool:
    return holds(job, "Succeeded") or holds(job, "Failed")


def job_status(job: MpiJob, launcher: Obj | None, launcher_pods: list[Obj], workers: list[Obj]) -> Obj:
    status, title = dict(job.obj.get("status", {})), f"MPIJob {key_of(job.obj)}"
    conditions = {condition["type"]: condition for condition in status.get("conditions", ())}

    def note(kind: str, value: bool, reason: str, message: str) -> bool:
        if conditions.get(kind, {}).get("status") == str(value):
            return False
        times = dict.fromkeys(("lastUpdateTime", "lastTransitionTime"), timestamp())
        conditions.pop(kind, None)
        conditions[kind] = {"type": kind, "status": str(value), "reason": reason, "message": message, **times}
        return True

    note("Created", True, "MPIJobCreated", f"{title} is created.")
    if job.policy["suspend"]:
        note("Running", False, "MPIJobSuspended", f"{title} is suspended.")
        note("Suspended", True, "MPIJobSuspended", "MPIJob suspended")
    elif (
        "Suspended" in conditions and note("Suspended", False, "MPIJobResumed", "MPIJob resumed")
    ) or "startTime" not in status:
        status["startTime"] = timestamp()
    launching, working = Counter(map(phase_of, launcher_pods)), Counter(map(phase_of, workers))
    evicted = sum(dig(pod, "status", "reason") == "Evicted" for pod in workers)
    ending = None
    if holds(launcher, "Complete"):
        ending = "Succeeded", "MPIJobSucceeded", f"{title} successfully completed."
    elif holds(launcher, "Failed"):
        failure = condition_of(launcher or {}, "Failed")
        ending = "Failed", failure.get("reason", "MPIJobFailed"), failure.get("message", f"{title} has failed")
    elif evicted:
        ending = "Failed", "MPIJobEvicted", f"{evicted}/{len(workers)} workers are evicted"
    elif launching["Running"] and working["Running"] == job.workers and not job.policy["suspend"]:
        note("Running", True, "MPIJobRunning", f"{title} is running.")
    if ending:
        note("Running", False, "MPIJobRunning", f"{title} is running.")
        note(ending[0], True, *ending[1:])
        status |= {} if ending[1] == "MPIJobEvicted" else {"completionTime": timestamp()}
    return status | {
        "conditions": list(conditions.values()),
        "replicaStatuses": {"Launcher": _counts(launching), "Worker": _counts(working)},
    }


def _counts(phases: Counter[str]) -> Obj:
    return {
        name: phases[phase]
        for name, phase in (("active", "Running"), ("succeeded", "Succeeded"), ("failed", "Failed"))
        if phases[phase]
    }
