"""The supervisor's child processes: they die with it, and come back if they die alone."""

import asyncio
import ctypes
import logging
import os
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from dryrack.concurrency import Tasks, exit_of
from dryrack.errors import StartError

log = logging.getLogger(__name__)
MAX_LOG_BYTES = 20 << 20
_PR_SET_PDEATHSIG = 1
_libc = ctypes.CDLL(None)


class Children:
    def __init__(self, logs: Path, keep_open: Sequence[int] = ()) -> None:
        self._logs, self._keep_open = logs, keep_open
        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        self._envs: dict[str, Mapping[str, str]] = {}
        self._tasks = Tasks()
        self.restart = False  # until the cluster is up, a death is a failure
        self.failure: asyncio.Future[StartError] = asyncio.get_running_loop().create_future()
        self._tasks.spawn(self._trim_logs())

    def start(self, command: Sequence[str | Path], cwd: Path, env: Mapping[str, str]) -> None:
        name = Path(command[0]).name
        self._envs[name] = env
        self._spawn(name, command, cwd, "wb")
        self._tasks.spawn(self._watch(name, command, cwd))

    def pids(self) -> dict[str, int]:
        return {name: process.pid for name, process in self._processes.items()}

    async def close(self) -> None:
        """etcd has synced every write that it acknowledged, so nothing needs a slow shutdown."""
        await self._tasks.close()
        for process in self._processes.values():
            process.kill()
        for process in self._processes.values():
            process.wait()

    def _spawn(self, name: str, command: Sequence[str | Path], cwd: Path, mode: str) -> None:
        parent = os.getpid()

        def die_with_parent() -> None:
            _libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
            if os.getppid() != parent:
                os._exit(1)

        for stale in cwd.glob("*:0"):  # the sockets of a killed etcd would block the next
            stale.unlink()
        path = self._logs / f"{name}.log"
        path.open(mode).close()
        try:
            with path.open("ab") as output:
                self._processes[name] = subprocess.Popen(
                    command,
                    cwd=cwd,
                    env=self._envs[name],  # and no proxy settings, which would divert loopback traffic
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    pass_fds=self._keep_open,
                    preexec_fn=die_with_parent,
                )
        except OSError as error:
            raise StartError(f"cannot start {command[0]}: {error.strerror}") from None

    async def _watch(self, name: str, command: Sequence[str | Path], cwd: Path) -> None:
        while True:
            started = time.monotonic()
            code = await exit_of(self._processes[name])
            if not self.restart:
                if not self.failure.done():
                    self.failure.set_result(
                        StartError(f"{name} exited with code {code}:\n{log_tail(self._logs / f'{name}.log')}")
                    )
                return
            log.warning("%s exited with code %d; starting it again", name, code)
            await asyncio.sleep(max(0, started + 2 - time.monotonic()))
            self._spawn(name, command, cwd, "ab")

    async def _trim_logs(self) -> None:
        while True:
            await asyncio.sleep(60)
            for path in self._logs.glob("*.log"):
                if path.stat().st_size > MAX_LOG_BYTES:
                    os.truncate(path, 0)


def log_tail(path: Path, count: int = 12) -> str:
    lines = path.read_text(errors="replace").splitlines()[-count:] if path.exists() else []
    return "\n".join(f"  {line[:400]}" for line in lines) or "  (it logged nothing)"
