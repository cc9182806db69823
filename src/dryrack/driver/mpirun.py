"""The built-in `mpirun`. A worker is reachable for as long as its built-in sshd runs."""

import asyncio
import os
import shlex
from collections.abc import Iterable, Sequence
from contextlib import suppress

from dryrack.concurrency import cancel
from dryrack.driver.mpi_options import Options, boxed, map_ranks, parse_hosts, parse_options
from dryrack.driver.nccl import perf
from dryrack.driver.nccl.communicator import Launched
from dryrack.driver.nccl.debug_log import Line
from dryrack.driver.process import Exit, Process, Sink
from dryrack.driver.ssh import unresolved

_HOSTFILE_VARIABLES = ("OMPI_MCA_orte_default_hostfile", "I_MPI_HYDRA_HOST_FILE", "HYDRA_HOST_FILE")
_WRAPPERS = ("env", "numactl", "taskset", "nice", "stdbuf", "exec")


async def mpirun(process: Process) -> int:
    options = parse_options(process.argv[1:], process.env)
    if options.values.keys() & {"version", "V"}:
        raise Exit(0, "mpirun (Open MPI) 4.1.7, simulated by dryrack", to_stdout=True)
    if not options.command:
        raise Exit(1, boxed("mpirun could not find anything to do."))
    names = map_ranks(options, await _slots(process, options))
    unique = list(dict.fromkeys(names))
    hosts = dict(zip(unique, await asyncio.gather(*(process.surroundings.reach(name) for name in unique)), strict=True))
    processes = []
    for name in names:
        if (host := hosts[name]) is None:
            raise Exit(255, f"{unresolved(name)}\n{boxed('ORTE was unable to reliably start one or more daemons.')}")
        # As over ssh, a remote rank gets only the variables that -x names.
        processes.append(Launched(host, {**(process.env if host is process.surroundings else {}), **options.exported}))
    code = await _run(process, options, processes)
    if code:
        await process.complain(
            boxed(f"mpirun detected that one or more processes exited with non-zero status.\n\n  Exit code:    {code}")
        )
    return code


async def _slots(process: Process, options: Options) -> dict[str, int]:
    default = process.env.get("OMPI_MCA_orte_set_default_slots", "")
    if "host" in options.values:
        return parse_hosts(options.values["host"].split(","), 1)
    path = options.values.get("hostfile") or next(filter(None, map(process.env.get, _HOSTFILE_VARIABLES)), None)
    cores = process.surroundings.view().profile.host.cpus
    try:
        lines = (
            (await process.surroundings.read_file(os.path.join(process.cwd, path))).decode("utf-8-sig").splitlines()
            if path
            else []
        )
    except (OSError, UnicodeDecodeError):
        raise Exit(1, boxed(f"Open RTE was unable to open the hostfile:\n    {path}")) from None
    return parse_hosts(lines, int(default) if default.isdecimal() else cores) or {"localhost": cores}


async def _run(process: Process, options: Options, processes: list[Launched]) -> int:
    def tag(rank: int, stream: str) -> str:
        return f"[1,{rank}]<{stream}>:" if "tag-output" in options.values else ""

    async def show(lines: Iterable[Line]) -> None:
        if tagged := [tag(rank, "stdout") + text for rank, text in lines]:
            await process.print(*tagged)

    if test := _nccl_test(options.command):
        argv, env = test
        return await perf.run_job(argv, [Launched(host, {**given, **env}) for host, given in processes], show, process)
    ranks, seen = [], dict.fromkeys((id(host) for host, _ in processes), 0)
    for rank, (host, given) in enumerate(processes):
        place = {
            "RANK": rank,
            "SIZE": len(processes),
            "LOCAL_RANK": seen[id(host)],
            "LOCAL_SIZE": sum(h is host for h, _ in processes),
        }
        seen[id(host)] += 1
        variables = {**given, **{f"OMPI_COMM_WORLD_{name}": str(value) for name, value in place.items()}}
        sinks = _tagged(process.stdout, tag(rank, "stdout")), _tagged(process.stderr, tag(rank, "stderr"))
        ranks.append(asyncio.ensure_future(host.execute(options.command, variables, *sinks)))
    try:
        for finished in asyncio.as_completed(ranks):
            if code := await finished:
                return code
    finally:
        await cancel(*ranks)
    return 0


def _nccl_test(command: Sequence[str]) -> tuple[Sequence[str], dict[str, str]] | None:
    """The test's own command line, also behind a wrapper, and the variables that the wrapper sets."""
    if os.path.basename(command[0]) in ("sh", "bash") and list(command[1:2]) == ["-c"] and len(command) == 3:
        with suppress(ValueError):
            words = shlex.split(command[2])
            return _nccl_test(["env", *words]) if not set(command[2]) & set("$`;|&<>\n") else None
    start = next((index for index, word in enumerate(command) if os.path.basename(word) in perf.PROGRAMS), None)
    if start is None or (start and os.path.basename(command[0]) not in _WRAPPERS):
        return None
    return command[start:], dict(word.partition("=")[::2] for word in command[:start] if "=" in word and word[0] != "-")


def _tagged(sink: Sink, tag: str) -> Sink:
    return (
        (lambda data: sink(b"".join(tag.encode() + line for line in data.splitlines(keepends=True)))) if tag else sink
    )
