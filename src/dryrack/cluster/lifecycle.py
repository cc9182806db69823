"""`up`, `attach` and `down`: starting, reshaping and removing a cluster from outside its supervisor."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import replace

from dryrack.cluster.control_client import SupervisorGone, ask
from dryrack.cluster.folders import ClusterFolder
from dryrack.cluster.memory_need import require_memory
from dryrack.cluster.state import State, load_state, save_state
from dryrack.cluster.supervisor_process import node_grace_setting, start_supervisor, stop_supervisor
from dryrack.cluster.version_choice import stored_version, version_to_run
from dryrack.config.cluster_file import ClusterSpec
from dryrack.config.shape import Shape, described_pools, desired_spec
from dryrack.confined_paths import remove_tree
from dryrack.controlplane.binaries import Binaries, checked_feature_gates, find_binaries, require_linux
from dryrack.controlplane.disk import disk_problem
from dryrack.controlplane.memory import usable_mib
from dryrack.controlplane.ports import free_port, listen_on, port_of
from dryrack.controlplane.tools import CRANE, find_tool
from dryrack.controlplane.versions import DEFAULT, DRA_GATE, Minor
from dryrack.errors import InputError, NoClusterError, StartError
from dryrack.files import locked, write_private
from dryrack.progress import Progress

if TYPE_CHECKING:
    from dryrack.cluster.attach.request import AttachRequest

_MANY_NODES = 300

Status = dict[str, Any]


def up(
    folder: ClusterFolder,
    shape: Shape,
    progress: Progress,
    *,
    ephemeral: bool = False,
    attach: "AttachRequest | None" = None,
) -> Status:
    """Returns the cluster's status. An `ephemeral` cluster removes itself when this process ends, however it ends."""
    status = _start_or_reshape(folder, shape, progress, ephemeral, attach)
    # This wait holds no lock and undoes nothing if it is interrupted, since the upgrades go on without it.
    if any(node["upgrade"] for node in status["nodes"]):
        status = ask(folder, "upgrade-wait", progress)
    for warning in status["warnings"]:
        progress.warn(warning)
    return status


def _start_or_reshape(
    folder: ClusterFolder, shape: Shape, progress: Progress, ephemeral: bool, attach: "AttachRequest | None"
) -> Status:
    require_linux()
    node_grace_seconds = node_grace_setting()
    with _one_command(folder, progress):
        before = load_state(folder)
        if attach and before and not before.attachment:
            raise InputError(f"{folder.name!r} is a cluster of dryrack's own; pick another --name for the attachment")
        spec = desired_spec(shape, before.spec if before else None)
        if spec.node_count > max(_MANY_NODES, before.spec.node_count if before else 0):
            require_memory(spec, usable_mib())
        state = before or State(spec=spec)
        reset_pools = described_pools(shape, spec)
        if reset_pools or attach or not state.has_created_nodes:
            state = replace(state, has_created_nodes=False)
        version = DEFAULT  # an attachment needs only kubectl and bubblewrap
        if not attach and not state.attachment:
            version = version_to_run(spec, before, progress, is_from_flag=shape.kubernetes is not None)
            state = replace(state, server_version=str(version))
        elif shape.kubernetes or spec.kubernetes != str(DEFAULT):
            progress.warn(f"Kubernetes {spec.kubernetes} is not used: a cluster that you attach to keeps its version.")
        binaries = find_binaries(progress, version)
        if spec.pulls_any:
            find_tool(CRANE, progress)  # the supervisor then finds it in the cache
        state = replace(state, spec=_with_checked_gates(spec, shape, binaries, version))
        kubeconfig = None
        if attach:
            attachment, kubeconfig = attach.resolve(state.attachment, binaries["kubectl"])
            state = replace(state, attachment=attachment)
        if state.attachment and spec.feature_gates:
            raise InputError("featureGates: the gates of a cluster that you attach to are not dryrack's to set")
        if state.attachment and any(spec.platforms):
            raise InputError("`platform` is not for `attach`: a provider's controllers would take the nodes for theirs")
        if state.attachment and spec.egress:
            raise InputError("`egress` is not for `attach`: the cluster's users could reach out from this machine")
        if state.spec.feature_gates.get(DRA_GATE) is False:
            progress.warn(f"With the gate {DRA_GATE} off, pods get no DRA device and no IMEX channel.")
        if spec.node_count > _MANY_NODES and "stack-pods" not in spec.without:
            progress.warn("At this size the GPU stack's pods take most of the time; `--without stack-pods` drops them.")

        if before and folder.is_running and not _needs_restart(folder, before, state, kubeconfig):
            with suppress(SupervisorGone):
                return _reshape(folder, before, state, reset_pools, progress)
        if folder.is_running:
            progress.step("Restarting the cluster")
            stop_supervisor(folder)
        try:
            folder.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            if before and _is_upgrade(before, state):
                remove_tree(folder.kubectl_cache)  # kubectl would go on asking for the old version's APIs
            if kubeconfig:
                write_private(folder.kubeconfig, kubeconfig)
            progress.step("Connecting" if state.attachment else "Starting the control plane")
            # The ports of the last run are preferred, so that copies of the kubeconfig outlive a restart.
            with listen_on(state.metrics_port) as metrics:
                state = replace(state, api_port=free_port(state.api_port), metrics_port=port_of(metrics))
                save_state(folder, state)
                start_supervisor(
                    folder, state, binaries, metrics, node_grace_seconds=node_grace_seconds, ephemeral=ephemeral
                )
            return _converge(folder, state, reset_pools, progress, restores=not state.has_created_nodes)
        except BaseException as error:
            raise _give_up(folder, before, state, error, progress) from None


def down(folder: ClusterFolder, progress: Progress, *, force: bool = False) -> bool:
    """Whether there was a cluster to remove. With `force`, an attachment is forgotten even if it cannot be undone."""
    with _one_command(folder, progress):
        existed = folder.path.exists()
        stop_supervisor(folder)
        state = None
        with suppress(InputError):  # a cluster whose state is damaged can still be removed
            state = load_state(folder)
        try:
            _undo_attachment(folder, state, progress)
        except (NoClusterError, InputError) as error:
            if not force:
                advice = "If that cluster is gone, `dryrack detach --force` forgets it."
                raise NoClusterError(f"{error}\n{advice}") from None
            progress.warn(f"Nothing was removed from the cluster: {error}")
        remove_tree(folder.path)
        return existed


@contextmanager
def _one_command(folder: ClusterFolder, progress: Progress) -> Iterator[None]:
    try:
        with locked(folder.command_lock, lambda: progress.step(f"Waiting for another command on {folder.name!r}")):
            yield
    except OSError as error:
        path = error.filename or folder.home
        raise StartError(f"cannot use {path}: {error.strerror}; DRYRACK_HOME picks another folder") from None


def _with_checked_gates(spec: ClusterSpec, shape: Shape, binaries: Binaries, version: Minor) -> ClusterSpec:
    source = shape.file if isinstance(shape.file, str | Path) else "cluster file"
    try:
        spec = replace(spec, feature_gates=checked_feature_gates(spec.feature_gates, binaries))
    except InputError as error:
        raise InputError(f"{source}: featureGates: {error} (in Kubernetes {version})") from None
    for implied in spec.kubernetes_gates.keys() - spec.feature_gates.keys():
        try:
            checked_feature_gates({implied: True}, binaries)
        except InputError:
            problem = f"these need the feature gate {implied}, which Kubernetes {version} lacks"
            raise InputError(f"{source}: driverGates: {problem}") from None
    return spec


def _needs_restart(folder: ClusterFolder, before: State, state: State, kubeconfig: bytes | None) -> bool:
    """A supervisor that runs can change its nodes, its images and its egress, and nothing else."""
    return (
        before.has_created_nodes is None  # the supervisor of an earlier release would not understand all that we ask
        or _is_upgrade(before, state)
        or set(before.spec.without) != set(state.spec.without)
        or before.spec.platforms != state.spec.platforms
        or before.spec.feature_gates != state.spec.feature_gates
        or before.spec.driver_gates != state.spec.driver_gates
        or before.attachment != state.attachment
        or (kubeconfig is not None and kubeconfig != folder.kubeconfig.read_bytes())
        or _has_stand_in_to_start(folder)
    )


def _has_stand_in_to_start(folder: ClusterFolder) -> bool:
    """A stand-in that was uninstalled, and is wanted again, can start only with a new supervisor."""
    try:
        return bool(ask(folder, "status").get("needsRestart"))  # an earlier release does not report this
    except NoClusterError:  # it has not finished starting, or has just ended
        return False


def _is_upgrade(before: State, state: State) -> bool:
    if state.attachment:
        return False
    version = Minor.parse(state.server_version)
    return version != stored_version(before, version)


def _reshape(folder: ClusterFolder, before: State, state: State, reset_pools: list[str], progress: Progress) -> Status:
    save_state(folder, state)
    try:
        return _converge(folder, state, reset_pools, progress, restores=True)
    except InputError:  # the supervisor has refused, and changed nothing
        save_state(folder, before)
        raise


def _converge(
    folder: ClusterFolder, state: State, reset_pools: list[str], progress: Progress, *, restores: bool
) -> Status:
    """The `reset_pools` become what the spec says. If it `restores`, the other pools get their missing nodes too."""
    intent = {"restores": restores, "reset_pools": reset_pools}
    status: Status = ask(folder, "converge", progress, spec=msgspec.to_builtins(state.spec), intent=intent)
    if not state.has_created_nodes:
        save_state(folder, replace(state, has_created_nodes=True))
    return status


def _give_up(
    folder: ClusterFolder, before: State | None, state: State, error: BaseException, progress: Progress
) -> BaseException:
    """Cleans up after a start that failed, and returns the error to raise."""
    stop_supervisor(folder)
    cause = _cause_of(error, folder, state)
    logs: Path | None = folder.logs
    if before:
        with suppress(OSError):  # the disk may be full, and then the file was never changed
            save_state(folder, before)
    else:
        with suppress(NoClusterError):  # then the state stays, for a later `detach`
            _undo_attachment(folder, state, progress)
            logs = _rescue_logs(folder) if cause else None
            remove_tree(folder.path)
    if cause is None:
        return error
    return StartError(f"{cause}\nThe logs are in {logs}." if logs else cause)


def _cause_of(error: BaseException, folder: ClusterFolder, state: State) -> str | None:
    """None if it was not the cluster that failed, as with bad input or Ctrl-C."""
    if not isinstance(error, SupervisorGone | StartError):
        return None
    if not state.attachment and (problem := disk_problem(folder.path)):  # an attachment has no etcd here
        return f"the cluster could not start, since {problem}."
    if isinstance(error, StartError):
        return str(error)
    from dryrack.controlplane.children import log_tail  # it imports asyncio, which is slow

    return folder.recorded_failure() or f"the cluster's supervisor stopped:\n{log_tail(folder.logs / 'supervisor.log')}"


def _rescue_logs(folder: ClusterFolder) -> Path | None:
    """A rename needs no room, so this works on a full disk too."""
    try:
        remove_tree(folder.failed_logs)
        return folder.logs.rename(folder.failed_logs)
    except OSError:
        return None


def _undo_attachment(folder: ClusterFolder, state: State | None, progress: Progress) -> None:
    if state is None or state.attachment is None:
        return
    from dryrack.cluster.attach.departure import depart
    from dryrack.cluster.target import run_against, target_of

    attachment_id = state.attachment.id
    pools = [pool.name for pool in state.spec.pools]
    run_against(target_of(folder, folder.kubeconfig), lambda client: depart(client, attachment_id, pools, progress))
