"""A `*_perf` program as a process. Under a real mpirun the ranks meet here, and rank 0 runs the job for all."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass, field

from dryrack.concurrency import Signal, cancel
from dryrack.driver.nccl import debug_log, failures
from dryrack.driver.nccl.communicator import Launched
from dryrack.driver.nccl.perf import run_job
from dryrack.driver.process import Exit, Process, run_program


@dataclass
class _Meeting:
    ranks: dict[int, Process] = field(default_factory=dict)
    changed: Signal = field(default_factory=Signal)
    exit_code: int | None = None
    is_broken: bool = False


_gathering: dict[tuple[str, str], _Meeting] = {}


async def main(process: Process) -> int:
    env = process.env
    rank, size = env.get("OMPI_COMM_WORLD_RANK", ""), env.get("OMPI_COMM_WORLD_SIZE", "")
    if "PMIX_NAMESPACE" not in env or not (rank.isdecimal() and size.isdecimal() and int(rank) < int(size)):
        return await _run([process])
    # Two launchers can hash to one namespace, but not draw the same transport key.
    job = (env["PMIX_NAMESPACE"], env.get("OMPI_MCA_orte_precondition_transports", ""))
    meeting = _gathering.setdefault(job, _Meeting())
    meeting.ranks[int(rank)] = process
    if len(meeting.ranks) == int(size):
        del _gathering[job]
        meeting.changed.notify()
    leading = asyncio.ensure_future(_lead(meeting, int(size))) if int(rank) == 0 else None
    try:
        await meeting.changed.until(lambda: meeting.is_broken or meeting.exit_code is not None)
    finally:
        meeting.is_broken = True
        meeting.changed.notify()
        if _gathering.get(job) is meeting:
            del _gathering[job]
        await cancel(*filter(None, [leading]))
    if meeting.exit_code is None:
        lost = failures.nccl_failure(process.surroundings.hostname, failures.REMOTE, "Connection closed by remote peer")
        raise Exit(lost.code, lost.lines[0], to_stdout=True)
    return meeting.exit_code


async def _lead(meeting: _Meeting, size: int) -> None:
    await meeting.changed.until(lambda: len(meeting.ranks) == size)
    try:
        meeting.exit_code = await run_program(
            lambda _: _run([meeting.ranks[rank] for rank in range(size)]), meeting.ranks[0]
        )
    finally:
        meeting.is_broken = True
        meeting.changed.notify()


async def _run(processes: list[Process]) -> int:
    first = processes[0]

    async def show(lines: Iterable[debug_log.Line]) -> None:
        await first.print(*(text for _, text in lines))

    return await run_job(first.argv, [Launched(one.surroundings, one.env) for one in processes], show, first)
