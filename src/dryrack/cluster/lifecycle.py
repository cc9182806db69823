"""`up` and `down`: starting, reshaping and removing a cluster from outside its supervisor."""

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
from typing import Any

import msgspec
from msgspec.structs import replace

from dryrack.cluster.binaries import Binaries, checked_feature_gates, find_binaries
from dryrack.cluster.control_client import SupervisorGone, ask
from dryrack.cluster.folders import ClusterFolder
from dryrack.cluster.locks import locked
from dryrack.cluster.progress import Progress
from dryrack.cluster.state import State, load_state, save_state
from dryrack.config.cluster_file import ClusterSpec
from dryrack.config.shape import Shape, desired_spec
from dryrack.errors import InputError, StartError
from dryrack.node.confined_paths import remove_tree
from dryrack.sockets import listen_at

_STOP_SECONDS = 10


def up(folder: ClusterFolder, shape: Shape, progress: Progress, *, ephemeral: bool = False) -> dict[str, Any]:
    """Returns the cluster's status. An `ephemeral` cluster removes itself when this process ends, however it ends."""
    with _one_command(folder, progress):
        before = load_state(folder)
        spec = desired_spec(shape, before.spec if before else None)
        binaries = find_binaries(progress)
        try:
            spec = replace(spec, feature_gates=checked_feature_gates(spec.feature_gates, binaries))
        except InputError as error:
            raise InputError(
                f"{shape.file if not isinstance(shape.file, dict) else 'cluster file'}: featureGates: {error}"
            ) from None
        if before and folder.is_running and _fixed_part(before.spec) == _fixed_part(spec):
            save_state(folder, replace(before, spec=spec))
            with suppress(SupervisorGone):
                return _converge(folder, spec, progress)
        if folder.is_running:
            progress.step("Restarting the cluster")
            _stop(folder)
        try:
            folder.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            save_state(folder, replace(before, spec=spec) if before else State(spec=spec))
            progress.step("Starting the control plane")
            _launch(folder, binaries, ephemeral=ephemeral)
            return _converge(folder, spec, progress)
        except BaseException as error:
            explained = StartError(_last_words(folder)) if isinstance(error, SupervisorGone) else error
            _stop(folder)
            if before:
                save_state(folder, before)
            else:
                remove_tree(folder.path)
            raise explained from None


def down(folder: ClusterFolder, progress: Progress) -> bool:
    """Whether there was a cluster to remove."""
    with _one_command(folder, progress):
        existed = folder.path.exists()
        _stop(folder)
        remove_tree(folder.path)
        return existed


@contextmanager
def _one_command(folder: ClusterFolder, progress: Progress) -> Iterator[None]:
    try:
        with locked(folder.command_lock, lambda: progress.step(f"Waiting for another command on {folder.name!r}")):
            yield
    except OSError as error:
        raise StartError(
            f"cannot use {error.filename or folder.home}: {error.strerror}; DRYRACK_HOME picks another folder"
        ) from None


def _fixed_part(spec: ClusterSpec) -> object:
    """What only a restart can change."""
    return set(spec.without), spec.feature_gates, spec.driver_gates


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
