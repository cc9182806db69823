"""`up`, `attach` and `down`: starting, reshaping and removing a cluster from outside its supervisor."""

import fcntl
import json
import os
import select
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import replace

from dryrack.cluster.binaries import Binaries, checked_feature_gates, find_binaries
from dryrack.cluster.control_client import SupervisorGone, ask
from dryrack.cluster.folders import ClusterFolder
from dryrack.cluster.locks import locked
from dryrack.cluster.progress import Progress
from dryrack.cluster.state import State, load_state, save_state, write_private
from dryrack.config.cluster_file import ClusterSpec
from dryrack.config.shape import Shape, desired_spec
from dryrack.errors import InputError, NoClusterError, StartError
from dryrack.node.confined_paths import remove_tree
from dryrack.sockets import listen_at

if TYPE_CHECKING:
    from dryrack.cluster.attach.request import AttachRequest

_STOP_SECONDS, _MANY_NODES = 10, 300


def up(
    folder: ClusterFolder,
    shape: Shape,
    progress: Progress,
    *,
    ephemeral: bool = False,
    attach: "AttachRequest | None" = None,
) -> dict[str, Any]:
    """Returns the cluster's status. An `ephemeral` cluster removes itself when this process ends, however it ends."""
    with _one_command(folder, progress):
        before = load_state(folder)
        if attach and before and not before.attachment:
            raise InputError(f"{folder.name!r} is a cluster of dryrack's own; pick another --name for the attachment")
        spec = desired_spec(shape, before.spec if before else None)
        binaries = find_binaries(progress)
        state, kubeconfig = replace(before or State(spec=spec), spec=_with_checked_gates(spec, shape, binaries)), None
        if attach:
            attachment, kubeconfig = attach.resolve(state.attachment, binaries["kubectl"])
            state = replace(state, attachment=attachment)
        if state.attachment and spec.feature_gates:
            raise InputError("featureGates: the gates of a cluster that you attach to are not dryrack's to set")
        if spec.node_count > _MANY_NODES and "stack-pods" not in spec.without:
            progress.warn("The GPU stack's pods take minutes at this size; `--without stack-pods` takes seconds.")
        is_same = before and _fixed_part(before) == _fixed_part(state)
        if (
            before
            and is_same
            and folder.is_running
            and (not kubeconfig or kubeconfig == folder.kubeconfig.read_bytes())
        ):
            save_state(folder, state)
            try:
                with suppress(SupervisorGone):
                    return _converge(folder, state.spec, progress)
            except InputError:
                save_state(folder, before)
                raise
        if folder.is_running:
            progress.step("Restarting the cluster")
            _stop(folder)
        try:
            folder.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            if kubeconfig:
                write_private(folder.kubeconfig, kubeconfig)
            save_state(folder, state)
            progress.step("Connecting" if state.attachment else "Starting the control plane")
            _launch(folder, binaries, ephemeral=ephemeral)
            return _converge(folder, state.spec, progress)
        except BaseException as error:
            explained = StartError(_last_words(folder)) if isinstance(error, SupervisorGone) else error
            _stop(folder)
            if before:
                save_state(folder, before)
            else:
                with suppress(NoClusterError):  # then the state stays, for a later `detach`
                    _leave(folder, state, progress)
                    remove_tree(folder.path)
            raise explained from None


def down(folder: ClusterFolder, progress: Progress, *, force: bool = False) -> bool:
    """Whether there was a cluster to remove. With `force`, an attachment is forgotten even if it cannot be undone."""
    with _one_command(folder, progress):
        existed, state = folder.path.exists(), None
        _stop(folder)
        with suppress(InputError):
            state = load_state(folder)
        try:
            _leave(folder, state, progress)
        except (NoClusterError, InputError) as error:
            if not force:
                raise NoClusterError(
                    f"{error}\nIf that cluster is gone, `dryrack detach --force` forgets it."
                ) from None
            progress.warn(f"Nothing was removed from the cluster: {error}")
        remove_tree(folder.path)
        return existed


def _leave(folder: ClusterFolder, state: State | None, progress: Progress) -> None:
    if state and (attachment := state.attachment):
        from dryrack.cluster.attach.departure import depart
        from dryrack.cluster.target import run_against, target_of

        pools = [pool.name for pool in state.spec.pools]
        run_against(target_of(folder, folder.kubeconfig), lambda client: depart(client, attachment.id, pools, progress))


def _with_checked_gates(spec: ClusterSpec, shape: Shape, binaries: Binaries) -> ClusterSpec:
    try:
        return replace(spec, feature_gates=checked_feature_gates(spec.feature_gates, binaries))
    except InputError as error:
        source = "cluster file" if isinstance(shape.file, dict) else shape.file
        raise InputError(f"{source}: featureGates: {error}") from None


@contextmanager
def _one_command(folder: ClusterFolder, progress: Progress) -> Iterator[None]:
    try:
        with locked(folder.command_lock, lambda: progress.step(f"Waiting for another command on {folder.name!r}")):
            yield
    except OSError as error:
        raise StartError(
            f"cannot use {error.filename or folder.home}: {error.strerror}; DRYRACK_HOME picks another folder"
        ) from None


def _fixed_part(state: State) -> object:
    """What only a restart can change."""
    return set(state.spec.without), state.spec.feature_gates, state.spec.driver_gates, state.attachment


def _converge(folder: ClusterFolder, spec: ClusterSpec, progress: Progress) -> dict[str, Any]:
    status: dict[str, Any] = ask(folder, "converge", progress, spec=msgspec.to_builtins(spec))
    for warning in status["warnings"]:
        progress.warn(warning)
    return status


def _launch(folder: ClusterFolder, binaries: Binaries, *, ephemeral: bool) -> None:
    folder.logs.mkdir(exist_ok=True)
    folder.failure.unlink(missing_ok=True)
    folder.kubectl.parent.mkdir(exist_ok=True)
    folder.kubectl.unlink(missing_ok=True)
    folder.kubectl.symlink_to(binaries["kubectl"])
    with ExitStack() as ours:
        lock = ours.enter_context(folder.running_lock.open("wb"))
        fcntl.flock(lock, fcntl.LOCK_EX)
        descriptors = {"lock": lock.fileno(), "control": ours.enter_context(listen_at(folder.control_socket)).fileno()}
        if ephemeral:
            descriptors["owner"] = os.pidfd_open(os.getpid())
            ours.callback(os.close, descriptors["owner"])
        programs = {name: str(path) for name, path in binaries.items()}
        launch = {"name": folder.name, "home": str(folder.home), "binaries": programs, "owner": None} | descriptors
        log = ours.enter_context((folder.logs / "supervisor.log").open("ab"))
        log.truncate(0)
        supervisor = subprocess.Popen(
            [sys.executable, "-P", "-m", "dryrack.cluster.supervisor", json.dumps(launch)],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=list(descriptors.values()),
            start_new_session=True,
            # Python's own allocator keeps a megabyte for one object left in it; the C library's can be trimmed.
            env=os.environ | {"PYTHONMALLOC": "malloc"},
        )
    threading.Thread(target=supervisor.wait, daemon=True).start()  # so that a long-lived caller keeps no zombie


def _last_words(folder: ClusterFolder) -> str:
    from dryrack.cluster.children import log_tail

    _stop(folder)
    if folder.failure.exists():
        return folder.failure.read_text()
    return f"the cluster's supervisor stopped:\n{log_tail(folder.logs / 'supervisor.log')}"


def _stop(folder: ClusterFolder) -> None:
    """The id in the lock file is the supervisor's for as long as the lock is held."""
    deadline = time.monotonic() + 2 * _STOP_SECONDS
    while folder.is_running:
        if time.monotonic() > deadline:
            raise StartError(f"a process of the cluster {folder.name!r} still holds {folder.running_lock}")
        with suppress(ValueError, ProcessLookupError, FileNotFoundError), ExitStack() as cleanup:
            supervisor = os.pidfd_open(int(folder.running_lock.read_text()))
            cleanup.callback(os.close, supervisor)
            for number in (signal.SIGTERM, signal.SIGKILL):
                if folder.is_running:
                    signal.pidfd_send_signal(supervisor, number)
                    select.select([supervisor], [], [], _STOP_SECONDS)
        time.sleep(0.005)
