"""Starts and ends sandboxes, and finds out whether this machine allows them."""

import asyncio
import os
import subprocess
import tempfile
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, ExitStack
from pathlib import Path

from dryrack import native
from dryrack.concurrency import Tasks, exit_of
from dryrack.driver.nvml.layout import NAME as NVML
from dryrack.driver.nvml.library import Library
from dryrack.driver.process import Sink, Surroundings
from dryrack.driver.tool_server import serving_tools
from dryrack.node.confined_paths import remove_tree
from dryrack.node.sandbox.control import Control
from dryrack.node.sandbox.filesystem import INIT, PRIVATE, Blueprint, Filesystem
from dryrack.node.sandbox.process import Pump, SandboxedProcess
from dryrack.node.streams import Command, StartFailure, Streams

_ISOLATION = (
    *("--unshare-all", "--unshare-user", "--cap-drop", "ALL"),
    *("--die-with-parent", "--new-session", "--as-pid-1", "--clearenv"),
)
REMEDY = (
    "Allow unprivileged user namespaces: on Ubuntu 24.04, `sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`;"
    " in Docker, `--security-opt seccomp=unconfined --security-opt apparmor=unconfined"
    " --security-opt systempaths=unconfined`; elsewhere,"
    " raise `user.max_user_namespaces` and `user.max_net_namespaces`."
)
# Gives the user and network namespaces to run in; None leaves the sandbox with loopback alone.
JoinNetwork = Callable[[], Awaitable[tuple[int, int] | None]]


class Sandbox:
    def __init__(self, control: Control, pid: int, env: dict[str, str], tasks: Tasks, cleanup: AsyncExitStack) -> None:
        self._control, self._env, self._tasks, self._cleanup = control, env, tasks, cleanup
        self.root = Path(f"/proc/{pid}/root")

    async def spawn(self, argv: Sequence[str], env: Mapping[str, str], cwd: str, streams: Streams) -> Command:
        try:
            return await SandboxedProcess(self._control, streams).start(
                argv, {**self._env, **env}, cwd, str(self.root), self._tasks
            )
        except OSError as error:
            raise StartFailure(f"cannot connect the process: {error}") from None

    async def close(self) -> None:
        await self._cleanup.aclose()


class Sandboxes:
    def __init__(self, bwrap: Path, folder: Path, secrets: Sequence[Path]) -> None:
        """`secrets` are folders that no sandbox may see, wherever they lie."""
        self._bwrap, self._folder, self._secrets = bwrap, folder, [secret.resolve() for secret in secrets]
        self._support: asyncio.Future[tuple[str | None, bool]] | None = None
        remove_tree(folder)
        folder.mkdir(parents=True)

    async def obstacle(self) -> str | None:
        """Why no sandbox can start here, with the remedy."""
        return (await self._supported())[0]

    async def open(
        self,
        blueprint: Blueprint,
        surroundings: Surroundings,
        log: Sink,
        on_terminate: Callable[[], None],
        join_network: JoinNetwork | None,
    ) -> Sandbox:
        obstacle, overlay = await self._supported()
        if obstacle:
            raise StartFailure(f"this command needs a real process, but {obstacle}")
        namespaces = (await join_network() if join_network else None) or ()
        async with AsyncExitStack() as cleanup:
            folder = Path(tempfile.mkdtemp(dir=self._folder))
            cleanup.callback(remove_tree, folder)
            await cleanup.enter_async_context(serving_tools(folder / "tools.sock", surroundings))
            tasks, control = Tasks(), Control(on_terminate)
            cleanup.callback(control.close)
            if blueprint.view.has_driver:
                tasks.spawn(_keep_current(Library(folder / NVML, blueprint.view), surroundings))
            output, their_output = os.pipe()
            cleanup.callback(os.close, output)
            cleanup.push_async_callback(tasks.close)
            with ExitStack() as theirs:
                theirs.callback(os.close, their_output)
                theirs.callback(control.far_end.close)
                process = self._launch(
                    blueprint, Filesystem(blueprint, folder, theirs), overlay, control, their_output, namespaces
                )
            cleanup.push_async_callback(_end, control, process)
            if (pid := await control.ready()) is None:
                raise StartFailure(
                    f"cannot create the sandbox: {os.read(output, 4096).decode(errors='replace').strip()}"
                )
            Pump(output, log, tasks)  # for those who write to /proc/1/fd/1
            env = {} if overlay else {"LD_LIBRARY_PATH": PRIVATE}  # /usr has no room for the library's link
            return Sandbox(control, pid, env, tasks, cleanup.pop_all())

    def _launch(
        self,
        blueprint: Blueprint,
        filesystem: Filesystem,
        overlay: bool,
        control: Control,
        output: int,
        namespaces: Sequence[int],
    ) -> subprocess.Popen[bytes]:
        identity = ("--uid", str(blueprint.uid), "--gid", str(blueprint.gid), "--hostname", blueprint.hostname[:64])
        try:
            mounts = filesystem.arguments(overlay=overlay, secrets=self._secrets, shared=self._folder)
            command = [str(self._bwrap), *_ISOLATION, *["--share-net"] * bool(namespaces), *identity, *mounts, INIT]
            return subprocess.Popen(
                [str(native.ENTER), *map(str, namespaces), *command] if namespaces else command,
                stdin=control.far_end.fileno(),
                stdout=output,
                stderr=output,
                pass_fds=[*filesystem.fds, *namespaces],
                cwd="/",
                env={},
            )
        except (OSError, ValueError) as error:
            raise StartFailure(f"cannot mount the container's files: {error}") from None

    async def _supported(self) -> tuple[str | None, bool]:
        self._support = self._support or asyncio.ensure_future(self._probe())
        return await asyncio.shield(self._support)

    async def _probe(self) -> tuple[str | None, bool]:
        """The obstacle, if any, and whether /usr can be overlaid, which a mount below it prevents."""
        if not await self._trial("--overlay-src", "/usr", "--tmp-overlay", "/usr"):
            return None, True
        failure = await self._trial()
        return failure and f"the sandbox is not available here ({failure}). {REMEDY}", False

    async def _trial(self, *mounts: str) -> str | None:
        root = [*mounts, "--proc", "/proc", "--dev", "/dev", "--ro-bind", str(native.INIT), INIT]
        command = [str(self._bwrap), *_ISOLATION, *root]
        try:
            trial = subprocess.Popen([*command, INIT], stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, env={})
        except OSError as error:
            return str(error)
        with trial:
            failed = await exit_of(trial)
            return (
                (trial.communicate()[1].decode(errors="replace").strip() or f"exit code {failed}") if failed else None
            )


async def _keep_current(library: Library, surroundings: Surroundings) -> None:
    while True:
        library.update(surroundings.view())
        await surroundings.disturbed()


async def _end(control: Control, process: subprocess.Popen[bytes]) -> None:
    """bubblewrap exits once the kernel has ended every process inside."""
    control.close()
    try:
        await asyncio.wait_for(exit_of(process), 5)
    except TimeoutError:
        process.kill()
        await exit_of(process)
