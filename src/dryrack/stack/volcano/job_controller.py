"""The controller of Volcano Jobs."""

import time
from collections.abc import Callable, Hashable
from functools import partial

from dryrack.kube.client import ApiError
from dryrack.kube.informer import Informer
from dryrack.kube.objects import (
    Key,
    Obj,
    annotations_of,
    condition_of,
    controller_of,
    dig,
    is_deleting,
    is_ready,
    key_of,
    name_of,
    parse_timestamp,
    uid_of,
)
from dryrack.kube.pods import has_ended, phase_of
from dryrack.kube.resources import CONFIG_MAPS, NETWORK_POLICIES, POD_GROUPS, PODS, SECRETS, SERVICES, VOLCANO_JOBS
from dryrack.kube.workqueue import WorkQueue
from dryrack.stack.addon import Presence, StackContext
from dryrack.stack.owned import NameTaken, Owned, owner_key
from dryrack.stack.volcano import job_objects
from dryrack.stack.volcano.groups import Groups, phase_of_group
from dryrack.stack.volcano.job_phases import (
    ENDINGS,
    FINAL,
    PHASE_AFTER,
    Action,
    Incident,
    action_for,
    incidents,
    job_status,
    natural_phase,
    task_of,
)


class JobController:
    def __init__(self, context: StackContext, jobs: Informer, groups: Groups, presence: Presence) -> None:
        self._context, self._jobs, self._presence = context, jobs, presence
        self._pods_of: Callable[[Hashable], list[Obj]] = groups.pods.index(
            lambda pod: owner_key(VOLCANO_JOBS, pod) and controller_of(pod)["uid"]
        )
        self._deleted_by_us: set[str] = set()
        self._incidents: dict[Key, dict[Incident, float]] = {}  # and since when
        self._queue = WorkQueue(self._reconcile, context.tasks, pause=0.02)
        groups.pods.subscribe(self._notice_eviction)
        groups.objects.subscribe(self._pass_on_refusal)
        self._queue.follow(jobs, key_of)
        for informer in (groups.pods, groups.objects):
            self._queue.follow(informer, partial(owner_key, VOLCANO_JOBS))

    def _notice_eviction(self, old: Obj | None, new: Obj | None) -> None:
        if not old or not (key := owner_key(VOLCANO_JOBS, old)):
            return
        if not is_deleting(old) and (not new or is_deleting(new)) and uid_of(old) not in self._deleted_by_us:
            self._incidents.setdefault(key, {})[Incident("PodEvicted", task_of(old), name_of(old))] = time.monotonic()
        if not new:
            self._deleted_by_us.discard(uid_of(old))

    def _pass_on_refusal(self, old: Obj | None, new: Obj | None) -> None:
        refusal, key = condition_of(new or {}, "Unschedulable"), new and owner_key(VOLCANO_JOBS, new)
        if refusal and refusal != condition_of(old or {}, "Unschedulable") and key and (job := self._jobs.get(key)):
            self._event(
                job,
                "PodGroupPending",
                f"PodGroup {key.namespace}:{key.name} unschedulable, reason: {refusal['message']}",
                warning=True,
            )

    def _event(self, job: Obj, reason: str, message: str, *, warning: bool = False) -> None:
        self._context.recorder.record(
            VOLCANO_JOBS, job, reason, message, component="vc-controller-manager", warning=warning
        )

    async def _reconcile(self, key: Key) -> None:
        await self._presence.wait()
        if not (job := self._jobs.get(key)) or is_deleting(job):
            self._incidents.pop(key, None)
            return
        owned, pods, phase = (
            Owned(self._context, VOLCANO_JOBS, job),
            self._pods_of(uid_of(job)),
            dig(job, "status", "state", "phase", default="Pending"),
        )
        try:
            if phase in ("Pending", "Running"):
                await self._run(owned, phase, pods)
            elif phase == "Restarting":
                await self._restart(owned, pods)
            else:
                await self._end(owned, phase, pods)
        except (NameTaken, ApiError) as error:
            if isinstance(error, ApiError) and error.status not in (400, 403, 422):
                raise
            self._event(job, "FailedCreate", f"Error creating pods: {error}", warning=True)
            self._queue.add_after(key, 5)

    async def _run(self, owned: Owned, phase: str, pods: list[Obj]) -> None:
        job = owned.owner
        group_phase = phase_of_group(await owned.find(POD_GROUPS, job_objects.group_name(job)))
        if action := self._due_action(job, pods, group_phase):
            await owned.set_status(job_status(job, PHASE_AFTER[action.name], pods, action))
            self._incidents.pop(key_of(job), None)
            self._event(job, "ExecuteAction", f"Start to execute action {action.name} ")
            return
        if (phase := natural_phase(job, phase, pods)) not in FINAL:
            await self._provide(owned, pods, may_start=group_phase != "Pending")
        await owned.set_status(job_status(job, phase, pods))

    def _due_action(self, job: Obj, pods: list[Obj], group_phase: str) -> Action | None:
        """An eviction counts until the pod runs again; every other incident, for as long as it lasts."""
        now, known = time.monotonic(), self._incidents.get(key_of(job), {})
        running = {name_of(pod) for pod in pods if phase_of(pod) != "Pending" and not is_deleting(pod)}
        evictions = [incident for incident in known if incident.event == "PodEvicted" and incident.pod not in running]
        current = {incident: known.get(incident, now) for incident in (*evictions, *incidents(job, pods, group_phase))}
        self._incidents[key_of(job)] = current
        for incident, since in current.items():
            if action := action_for(job, incident):
                if since + action.delay <= now:
                    return action
                self._queue.add_after(key_of(job), since + action.delay - now)
        return None

    async def _provide(self, owned: Owned, pods: list[Obj], *, may_start: bool) -> None:
        job, plugins = owned.owner, owned.owner["spec"].get("plugins", ())
        await owned.ensure(job_objects.pod_group(job), "spec")
        await owned.ensure_all(job_objects.service_objects(job) if "svc" in plugins else (), "data")
        if "ssh" in plugins and not await owned.find(SECRETS, f"{name_of(job)}-ssh"):
            await owned.ensure(job_objects.ssh_secret(job))
        wanted = {
            name: (task, index)
            for task in job["spec"]["tasks"]
            for index, name in enumerate(job_objects.pod_names(job, task))
        }
        await self._delete_pods(owned, [pod for pod in pods if name_of(pod) not in wanted])
        present = {name_of(pod) for pod in pods}
        missing = (
            place
            for name, place in wanted.items()
            if may_start and name not in present and _may_start(job, place[0], pods)
        )
        await owned.ensure_all(job_objects.task_pod(job, *place) for place in missing)

    async def _restart(self, owned: Owned, pods: list[Obj]) -> None:
        job = owned.owner
        status, target = job["status"], job["status"]["state"].get("message", "")
        if status["retryCount"] >= job["spec"].get("maxRetry", 3):
            return await owned.set_status(job_status(job, "Failed", pods))
        doomed = [pod for pod in pods if target in ("", task_of(pod), name_of(pod))]
        old = [
            pod for pod in doomed if annotations_of(pod).get(job_objects.RETRY_ANNOTATION) != str(status["retryCount"])
        ]
        await self._delete_pods(owned, old)
        leftovers = not target and await self._remove_objects(owned)
        return await owned.set_status(job_status(job, "Restarting" if old or leftovers else "Pending", pods))

    async def _end(self, owned: Owned, phase: str, pods: list[Obj]) -> None:
        job, live = owned.owner, [pod for pod in pods if not has_ended(pod)]
        await self._delete_pods(owned, live)
        await self._remove_objects(owned)
        await owned.set_status(job_status(job, phase if live else ENDINGS.get(phase, phase), pods))
        if phase in FINAL and phase != "Aborted" and "ttlSecondsAfterFinished" in job["spec"]:
            expiry = (
                parse_timestamp(job["status"]["state"]["lastTransitionTime"]) + job["spec"]["ttlSecondsAfterFinished"]
            )
            if expiry <= time.time():
                await self._context.client.delete(VOLCANO_JOBS, job)
            else:
                self._queue.add_after(key_of(job), expiry - time.time())

    async def _delete_pods(self, owned: Owned, pods: list[Obj]) -> None:
        self._deleted_by_us.update(map(uid_of, pods))
        await owned.delete(PODS, pods)

    async def _remove_objects(self, owned: Owned) -> bool:
        """Whether the PodGroup was still there."""
        name, group = name_of(owned.owner), await owned.find(POD_GROUPS, job_objects.group_name(owned.owner))
        for resource, suffix in ((SERVICES, ""), (NETWORK_POLICIES, ""), (CONFIG_MAPS, "-svc"), (SECRETS, "-ssh")):
            await owned.delete(resource, [await owned.find(resource, name + suffix, or_foreign=True)])
        await owned.delete(POD_GROUPS, [group])
        return group is not None


def _may_start(job: Obj, task: Obj, pods: list[Obj]) -> bool:
    minimums = {other["name"]: other.get("minAvailable", 0) for other in job["spec"]["tasks"]}
    done = [task_of(pod) for pod in pods if is_ready(pod) or phase_of(pod) == "Succeeded"]
    met = [done.count(name) >= minimums.get(name, 1) for name in dig(task, "dependsOn", "name", default=())]
    return not met or (any if dig(task, "dependsOn", "iteration") == "any" else all)(met)
