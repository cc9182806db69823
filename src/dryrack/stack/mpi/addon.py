"""The controller of MPIJobs."""

from functools import partial
from pathlib import Path

from dryrack.kube.client import ApiError
from dryrack.kube.informer import Informer
from dryrack.kube.objects import Key, Obj, controller_of, is_deleting, is_ready, key_of, labels_of, name_of, uid_of
from dryrack.kube.pods import has_ended, phase_of
from dryrack.kube.resources import JOBS, MPI_JOBS, POD_GROUPS, PODS, SECRETS
from dryrack.kube.workqueue import WorkQueue
from dryrack.stack.addon import Addon, Presence, Running, StackContext
from dryrack.stack.mpi.job_objects import LABEL, OPERATOR, MpiJob
from dryrack.stack.mpi.job_status import is_over, job_status
from dryrack.stack.owned import NameTaken, Owned, owner_key
from dryrack.stack.workloads import stack_manifests


class MpiController:
    def __init__(self, context: StackContext, jobs: Informer, launchers: Informer, pods: Informer) -> None:
        self._context, self._jobs = context, jobs
        self.presence = Presence(context)
        self._pods_of = pods.index(lambda pod: _job_of(pod) and controller_of(pod).get("uid"))
        self._queue = WorkQueue(self._reconcile, context.tasks, pause=0.02)
        self._queue.follow(jobs, key_of)
        self._queue.follow(launchers, partial(owner_key, MPI_JOBS))
        self._queue.follow(pods, _job_of)

    async def _reconcile(self, key: Key) -> None:
        await self.presence.wait()
        obj = self._jobs.get(key)
        if not obj or is_deleting(obj) or obj["spec"]["runPolicy"].get("managedBy", OPERATOR) != OPERATOR:
            return
        job, owned = (
            MpiJob(obj, has_volcano="volcano" not in self._context.spec.without),
            Owned(self._context, MPI_JOBS, obj),
        )
        if problems := list(job.problems()):
            self._event(obj, "ValidationError", f"Found validation errors: {', '.join(problems)}", warning=True)
            return
        try:
            await (self._clean_up if is_over(obj) else self._advance)(job, owned, self._pods_of(uid_of(obj)))
        except (NameTaken, ApiError) as error:
            if isinstance(error, ApiError) and error.status not in (400, 403, 422):
                raise
            self._event(
                obj, "ErrResourceExists" if isinstance(error, NameTaken) else "MPIJobFailed", str(error), warning=True
            )
            self._queue.add_after(key, 5)

    async def _advance(self, job: MpiJob, owned: Owned, workers: list[Obj]) -> None:
        launcher = await owned.find(JOBS, f"{job.name}-launcher")
        status = job_status(job, launcher, self._pods_of(uid_of(launcher)) if launcher else [], workers)
        if not is_over({"status": status}):
            await self._provide(job, owned, launcher, workers)
        before = job.obj.get("status", {}).get("conditions", ())
        await owned.set_status(status)
        for condition in status["conditions"]:
            if condition not in before and (condition["status"] == "True" or condition["type"] == "Suspended"):
                self._event(job.obj, condition["reason"], condition["message"], warning=condition["type"] == "Failed")

    async def _provide(self, job: MpiJob, owned: Owned, launcher: Obj | None, workers: list[Obj]) -> None:
        suspended, names = job.policy["suspend"], job.worker_names()
        running = [name_of(pod) for pod in workers if phase_of(pod) == "Running"]
        secret = [] if await owned.find(SECRETS, f"{job.name}-ssh") else [job.secret()]
        await owned.ensure_all([job.service(), job.config_map(running), *secret], "data")
        await owned.delete(PODS, [pod for pod in workers if suspended or name_of(pod) not in names])
        if job.is_gang:
            await (self._remove_group(job, owned) if suspended else owned.ensure(job.pod_group()))
        present = set(map(name_of, workers))
        await owned.ensure_all(
            job.worker(index) for index, name in enumerate(names) if not suspended and name not in present
        )
        may_launch = (
            suspended or job.spec["launcherCreationPolicy"] == "AtStartup" or sum(map(is_ready, workers)) == job.workers
        )
        if launcher is None and may_launch:
            await owned.ensure(job.launcher())
        elif launcher and launcher["spec"]["suspend"] != suspended:
            await self._context.client.patch(JOBS, key_of(launcher), {"spec": {"suspend": suspended}})

    async def _clean_up(self, job: MpiJob, owned: Owned, workers: list[Obj]) -> None:
        if (policy := job.policy.get("cleanPodPolicy", "None")) != "None":
            await owned.delete(PODS, [pod for pod in workers if policy == "All" or not has_ended(pod)])
            if job.is_gang:
                await self._remove_group(job, owned)

    async def _remove_group(self, job: MpiJob, owned: Owned) -> None:
        await owned.delete(POD_GROUPS, [await owned.find(POD_GROUPS, job.name)])

    def _event(self, job: Obj, reason: str, message: str, *, warning: bool) -> None:
        self._context.recorder.record(MPI_JOBS, job, reason, message, component="mpi-job-controller", warning=warning)


def _job_of(pod: Obj) -> Key | None:
    name = labels_of(pod).get(f"{LABEL}job-name")
    return Key(key_of(pod).namespace, name) if name else None


async def _start(context: StackContext) -> Running:
    controller = MpiController(context, *await context.informers.all_of(MPI_JOBS, JOBS, PODS))
    return Running(controllers={"mpi-operator": controller.presence})


MPI_OPERATOR = Addon(
    "mpi-operator", lambda spec, endpoint: stack_manifests(Path(__file__).with_name("manifests.yaml")), _start
)
