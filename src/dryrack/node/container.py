"""One container of a pod through all its lives: start, probes, termination, restart and back-off."""

import asyncio
import math
import secrets
import signal
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from dryrack.concurrency import Signal, Tasks, cancel
from dryrack.kube.objects import Obj, dig, key_of, timestamp, uid_of
from dryrack.node.confined_paths import read_inside
from dryrack.node.container_setup import Prepared, prepare, start_main
from dryrack.node.images import ImageError
from dryrack.node.instance import Instance
from dryrack.node.logs import ContainerLog
from dryrack.node.probes import network_probes, probe_results, run_action, why_not_run
from dryrack.node.sources import MissingSource
from dryrack.node.streams import Command, StartFailure, Streams, Terminal, new_stdin

if TYPE_CHECKING:
    from dryrack.node.pod_worker import PodWorker

Role = Literal["init", "sidecar", "app"]
FIRST_BACK_OFF, LONGEST_BACK_OFF, FORGIVEN_AFTER = 10, 300, 600
RETRY_SECONDS = 10
SHORTEST_GRACE = 2
MAX_MESSAGE_BYTES = 4096


class Container:
    def __init__(self, worker: "PodWorker", name: str, role: Role, waiting_reason: str) -> None:
        self.worker, self.name, self.role = worker, name, role
        self.state: Obj = {"waiting": {"reason": waiting_reason}}
        self.last_state: Obj = {}
        self.id = ""
        self.restarts = 0
        self.started = self.ready = self.idles = False
        self.instance: Instance | None = None
        self.streams: Streams | None = None
        self.log = self._log_of(0)
        self._task: asyncio.Task[None] | None = None
        self._stopping = False
        self._kill_at = math.inf
        self._kill_asked = Signal()

    @property
    def spec(self) -> Obj:
        """Read anew each time, since the image can be changed."""
        containers: list[Obj] = self.worker.pod["spec"]["containers" if self.role == "app" else "initContainers"]
        return next(container for container in containers if container["name"] == self.name)

    @property
    def is_bystander(self) -> bool:
        return self.worker.is_bystander and not self.worker.runtime.component_for(self.spec)

    @property
    def folder(self) -> Path:
        return self.worker.folder / "containers" / self.name

    @property
    def message_file(self) -> Path:
        return self.folder / "termination-log"

    @property
    def exit_code(self) -> int | None:
        code: int | None = dig(self.state, "terminated", "exitCode")
        return code

    @property
    def has_run(self) -> bool:
        return "waiting" not in self.state or bool(self.last_state)

    @property
    def previous_log(self) -> ContainerLog | None:
        """While a container waits to restart, its last run counts as the previous one."""
        if not self.last_state:
            return None
        return self.log if "waiting" in self.state else self._log_of(self.restarts - 1)

    def restore(self, status: Obj, *, interrupted: bool) -> None:
        """Take over from an earlier kubelet. What ran then has died with it."""
        self.state, self.last_state = status.get("state") or self.state, status.get("lastState") or {}
        self.id, self.restarts = status.get("containerID", ""), status.get("restartCount", 0)
        self.log = self._log_of(self.restarts)
        self.ready = self.role == "init" and self.exit_code == 0
        if interrupted and "running" in self.state:
            self._terminated(255, "Unknown", "The node restarted", self.state["running"].get("startedAt", ""))

    def wants_to_run(self) -> bool:
        """By the restart policy, given how the last run ended."""
        policy = self.spec.get("restartPolicy") or self.worker.pod["spec"]["restartPolicy"]
        if self.exit_code is None:
            return True
        return bool(policy != "Never" if self.exit_code else policy == "Always" and self.role != "init")

    def launch(self) -> asyncio.Task[None]:
        self._task = self.worker.tasks.spawn(self._live())
        return self._task

    async def stop(self, deadline: float) -> None:
        """End for good. A second call may bring the deadline forward."""
        self._stopping = True
        if self._task and self.instance is None:
            await cancel(self._task)
        elif self._task:
            self._kill(deadline, f"Stopping container {self.name}")
            await asyncio.wait([self._task])
        if "waiting" in self.state and self.last_state:
            self.state, self.last_state = self.last_state, {}

    def set_ready(self, ready: bool) -> None:
        self.ready = ready
        self.worker.changed.notify()

    def event(self, reason: str, message: str, *, warning: bool = False) -> None:
        field = "containers" if self.role == "app" else "initContainers"
        self.worker.event(reason, message, warning=warning, field_path=f"spec.{field}{{{self.name}}}")

    async def write_log(self, data: bytes) -> None:
        await self.log.write(data)

    async def _live(self) -> None:
        back_off = 0
        while True:
            prepared = await self._prepare()
            began = time.monotonic()
            await self._run(prepared)
            if self._stopping or not self.wants_to_run():
                return
            if time.monotonic() - began > FORGIVEN_AFTER:
                back_off = 0
            if back_off:
                await self._back_off(back_off)
            back_off = min(back_off * 2 or FIRST_BACK_OFF, LONGEST_BACK_OFF)

    async def _back_off(self, seconds: int) -> None:
        namespace, name = key_of(self.worker.pod)
        pod = f"{name}_{namespace}({uid_of(self.worker.pod)})"
        span = f"{seconds // 60}m{seconds % 60}s" if seconds >= 60 else f"{seconds}s"
        self._wait("CrashLoopBackOff", f"back-off {span} restarting failed container={self.name} pod={pod}")
        self.event("BackOff", f"Back-off restarting failed container {self.name} in pod {pod}", warning=True)
        await asyncio.sleep(seconds)

    async def _prepare(self) -> Prepared:
        while True:
            try:
                return await prepare(self)
            except (MissingSource, ImageError) as error:
                self._wait(
                    "ErrImagePull" if isinstance(error, ImageError) else "CreateContainerConfigError", str(error)
                )
                self.event("Failed", f"Error: {error}", warning=True)
            with suppress(TimeoutError):
                await asyncio.wait_for(self.worker.runtime.sources.changed.wait(), RETRY_SECONDS)

    async def _run(self, prepared: Prepared) -> None:
        if self.has_run:
            self._make_room_for_restart()
        spec, instance, started_at = self.spec, prepared.instance, timestamp()
        self.instance, self.id, self._kill_at = instance, f"dryrack://{secrets.token_hex(32)}", math.inf
        self.idles = not prepared.argv
        self.log.begin()
        stdin, terminal = new_stdin() if spec.get("stdin") else None, Terminal() if spec.get("tty") else None
        self.streams = Streams(self.write_log, self.write_log, stdin, terminal)
        self.event("Pulled", f'Container image "{spec["image"]}" already present on machine')
        self.event("Created", f"Created container: {self.name}")
        helpers, message = Tasks(), ""
        try:
            main = instance.main = await start_main(self, prepared, self.streams)
            self.state = {"running": {"startedAt": started_at}}
            self.event("Started", f"Started container {self.name}")
            helpers.spawn(self._kill_when_asked(main))
            self._begin_watching(helpers)
            code = await main.wait()
        except StartFailure as failure:
            code, message = 128, f"failed to create container: unable to start container process: {failure}"
            self.event("Failed", f"Error: {message}", warning=True)
        finally:
            await helpers.close()
            await instance.close()
            self.log.end()
            self.instance = self.streams = None
        reason = "StartError" if message else "Error" if code else "Completed"
        self._terminated(code, reason, message or self._termination_message(instance, code), started_at)

    def _make_room_for_restart(self) -> None:
        self._wait("ContainerCreating")
        self._log_of(self.restarts - 1).remove()
        self.message_file.unlink(missing_ok=True)
        self.restarts += 1
        self.log = self._log_of(self.restarts)

    def _begin_watching(self, helpers: Tasks) -> None:
        """Most containers have nothing to wait for, and go ready with no task."""
        spec = self.spec
        for kind, action in network_probes(spec).items():
            if not self.is_bystander and (why := why_not_run(self, action)):
                self.event("ProbeNotRun", f"{kind} counts as passing: {why}", warning=True)
        if spec.keys() & {"startupProbe", "readinessProbe", "livenessProbe", "lifecycle"}:
            helpers.spawn(self._watch(helpers))
        else:
            # A component says so itself, or one that starts unready could be seen Ready for a moment.
            self.started, self.ready = True, self.role != "init" and not self.worker.runtime.component_for(spec)
        self.worker.changed.notify()

    async def _watch(self, helpers: Tasks) -> None:
        spec, began = self.spec, time.monotonic()
        if (hook := dig(spec, "lifecycle", "postStart")) and (failure := await run_action(self, hook)):
            self.event("FailedPostStartHook", f"PostStartHook failed: {failure}", warning=True)
            self._kill(time.monotonic() + self.worker.grace_period, "FailedPostStartHook")
            return
        if "startupProbe" in spec and not await self._probe("startup", began):
            return
        self.started = True
        self.set_ready("readinessProbe" not in spec and self.role != "init")
        for kind in ("readiness", "liveness"):
            if f"{kind}Probe" in spec:
                helpers.spawn(self._probe(kind, began))

    async def _probe(self, kind: str, began: float) -> bool:
        """Returns when a startup probe has passed, or a probe has condemned the container."""
        probe = self.spec[f"{kind}Probe"]
        delay = probe.get("initialDelaySeconds", 0) - (time.monotonic() - began)
        async for failure, counts in probe_results(self, probe, delay):
            if failure:
                self.event("Unhealthy", f"{kind.title()} probe failed: {failure}", warning=True)
            if counts and kind == "readiness":
                self.set_ready(not failure)
            elif counts and failure:
                grace = probe.get("terminationGracePeriodSeconds", self.worker.grace_period)
                self._kill(time.monotonic() + grace, f"Container {self.name} failed {kind} probe, will be restarted")
                break
            elif counts and kind == "startup":
                return True
        return False

    def _kill(self, deadline: float, why: str) -> None:
        if self._kill_at == math.inf:
            self.event("Killing", why)
        self._kill_at = min(self._kill_at, deadline)
        self._kill_asked.notify()

    async def _kill_when_asked(self, main: Command) -> None:
        await self._kill_asked.until(lambda: self._kill_at < math.inf)
        hook, remaining = dig(self.spec, "lifecycle", "preStop"), self._kill_at - time.monotonic()
        if hook and remaining > 0:
            with suppress(TimeoutError):
                if failure := await asyncio.wait_for(run_action(self, hook), remaining):
                    self.event("FailedPreStopHook", f"PreStopHook failed: {failure}", warning=True)
        main.signal(signal.SIGTERM)
        earliest = time.monotonic() + (SHORTEST_GRACE if hook else 0)
        while (remaining := max(self._kill_at, earliest) - time.monotonic()) > 0:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._kill_asked.wait(), remaining)
        main.signal(signal.SIGKILL)

    def _termination_message(self, instance: Instance, code: int) -> str:
        message = b""
        if instance.has_sandbox:
            with suppress(OSError):
                message = read_inside(self.folder, self.message_file.name)[-MAX_MESSAGE_BYTES:]
        if not message and code and self.spec.get("terminationMessagePolicy") == "FallbackToLogsOnError":
            message = self.log.last_lines(80)[-MAX_MESSAGE_BYTES // 2 :]
        return message.decode(errors="replace")

    def _wait(self, reason: str, message: str = "") -> None:
        if "terminated" in self.state:
            self.last_state = self.state
        self.state = {"waiting": {"reason": reason} | ({"message": message} if message else {})}
        self.worker.changed.notify()

    def _terminated(self, code: int, reason: str, message: str, started_at: str) -> None:
        ended = {
            "exitCode": code,
            "reason": reason,
            "startedAt": started_at,
            "finishedAt": timestamp(),
            "containerID": self.id,
        }
        self.state = {"terminated": ended | ({"message": message} if message else {})}
        self.started = False
        self.set_ready(self.role == "init" and code == 0)

    def _log_of(self, restarts: int) -> ContainerLog:
        return ContainerLog(self.folder / f"{restarts}.log")
