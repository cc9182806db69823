"""The `*_perf` programs of nccl-tests. A job is one coroutine, however many ranks it has."""

import asyncio
import json
import os
import random
import re
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from itertools import count, product
from typing import get_args

from dryrack.concurrency import cancel
from dryrack.driver.nccl import debug_log, failures, output, settings
from dryrack.driver.nccl.communicator import Communicator, Launched, Rank, assign_ranks
from dryrack.driver.nccl.failures import Failure, nccl_failure
from dryrack.driver.nccl.flags import OPERATIONS, TYPE_SIZES, Flags, parse_flags
from dryrack.driver.nccl.output import Half, Row
from dryrack.driver.process import Process
from dryrack.hardware import fabric
from dryrack.hardware.fabric import Collective

PROGRAMS: dict[str, Collective] = {
    f"{name}_perf{build}": name for name in get_args(Collective) for build in ("", "_mpi")
}
# How a stub image bends a run: not at all, exit 1 part-way, no rows, or a wait before it starts.
SCRIPT_VARIABLE, SCRIPTS = "DRYRACK_NCCL_SCRIPT", ("pass", "fail", "empty", "slow")
_SLOW_SECONDS = 300
NOISE = 0.006
_SPLIT = ("all_gather", "reduce_scatter", "alltoall")
_SHORTEST_ENDLESS_ROW = 0.05
_COPY_RATE = 1e12  # a lone rank only copies within its own memory

Printer = Callable[[Iterable[debug_log.Line]], Awaitable[None]]


async def run_job(argv: Sequence[str], processes: Sequence[Launched], show: Printer, launcher: Process) -> int:
    """A sweep takes no time, unless the launcher's `run_for` spreads its rows over that many seconds."""
    flags, program, script = parse_flags(argv), os.path.basename(argv[0]), launcher.env.get(SCRIPT_VARIABLE)
    if script == "slow":
        await asyncio.sleep(_SLOW_SECONDS)
    await show(_from_first(output.header(program, flags, settings.nccl_version(processes[0].host.image))))
    try:
        ranks = assign_ranks(processes, flags.gpus)
    except Failure as failure:
        return await _fail(failure, show)
    groups = [_group_of(rank.index, ranks[0]) for rank in ranks]
    await show(_from_first(output.device_line(rank, group) for rank, group in zip(ranks, groups, strict=True)))
    measured = [rank for rank, group in zip(ranks, groups, strict=True) if group == groups[0]]
    for host in {rank.host for rank in measured}:
        host.ranks = [rank for rank in host.ranks if rank in measured]
    communicator = Communicator(measured)
    try:
        return await _Test(argv, flags, communicator, show).run(launcher.run_for, script)
    except Failure as failure:
        await show(debug_log.warning(communicator, failure))
        return await _fail(failure, show)


class _Test:
    def __init__(self, argv: Sequence[str], flags: Flags, communicator: Communicator, show: Printer) -> None:
        self._argv, self._flags, self._communicator, self._show = argv, flags, communicator, show
        self._program = os.path.basename(argv[0])
        self._collective, self._first = PROGRAMS[self._program], communicator.hosts[0]
        self._dice = random.Random(f"{self._collective} {[host.machine.name for host in communicator.hosts]}")

    async def run(self, run_for: float, script: str | None) -> int:
        communicator, flags, largest = self._communicator, self._flags, self._largest_size()
        if largest < flags.size("maxbytes"):
            await self._show(_from_first(["#", f"# Reducing maxBytes to {largest} due to memory limitation"]))
        try:
            communicator.connect()
        except Failure:
            await self._show(debug_log.startup(communicator, connected=False))
            raise
        await self._show([*debug_log.startup(communicator, connected=True), *_from_first(output.table_head(flags))])
        cycles, rows = flags["run_cycles"], []
        pause = run_for / max(1, cycles * sum(1 for _ in self._cases(largest))) if run_for else 0
        for _ in range(cycles) if cycles else count():
            for case in self._cases(largest) if script != "empty" else ():
                if script == "fail" and case[0] > largest // 4:
                    return 1
                await self._spend(pause if cycles else _SHORTEST_ENDLESS_ROW)
                row = self._measure(*case)
                rows += [row] if cycles else []
                await self._show(_from_first([output.row_line(row, flags)]))
            await asyncio.sleep(0 if cycles else _SHORTEST_ENDLESS_ROW)
        return await self._conclude(rows)

    def _largest_size(self) -> int:
        gpu = self._communicator.ranks[0].gpu
        memory = (gpu.slices[0].profile.memory if gpu.slices else self._first.machine.profile.memory.total) << 20
        reserve = min(4, -(-memory // (16 << 30))) << 30
        return min(self._flags.size("maxbytes"), (memory - reserve - (1 << 30)) // (3 if self._flags["check"] else 2))

    def _cases(self, largest: int) -> Iterator[tuple[int, str, str, int]]:
        flags, collective = self._flags, self._collective
        reduces = collective in ("all_reduce", "reduce_scatter")
        operations = flags.choices("op", OPERATIONS) if reduces else ["sum" if collective == "sendrecv" else "none"]
        every_root = flags.given.get("root") == "all"
        roots = (
            [-1]
            if collective != "broadcast"
            else range(len(self._communicator.ranks))
            if every_root
            else [flags["root"]]
        )
        for kind, operation, root in product(flags.choices("datatype", list(TYPE_SIZES)), operations, roots):
            size = flags.size("minbytes")
            while size <= largest:
                yield size, kind, operation, root
                size = max(
                    size + 1, size * flags["stepfactor"] if flags["stepfactor"] > 1 else size + flags.size("stepbytes")
                )

    def _measure(self, size: int, kind: str, operation: str, root: int) -> Row:
        communicator, collective, width = self._communicator, self._collective, TYPE_SIZES[kind]
        ranks, elements = len(communicator.ranks), size // width
        if collective in _SPLIT:  # each rank's share is rounded down to 16 bytes
            elements = elements // ranks // (16 // width) * (16 // width)
        size = elements * width * (ranks if collective in _SPLIT else 1)
        allowed = settings.allowed_algorithms(communicator.env, collective)
        if allowed is None:
            raise nccl_failure(
                self._first.name,
                failures.USAGE,
                f'Unrecognized element token when parsing "{communicator.env["NCCL_ALGO"]}"',
            )
        if not (estimate := fabric.estimate(collective, size, communicator.layout(), allowed)):
            name = collective.title().replace("_", "")
            raise nccl_failure(
                self._first.name,
                failures.USAGE,
                f"No algorithm/protocol available for function {name}. NCCL_ALGO was set.",
            )
        corrupted = any(host.machine.corrupts for host in communicator.hosts)

        def half(in_place: bool) -> Half:
            seconds = (estimate.seconds + size / _COPY_RATE * (ranks == 1)) * (1 + self._dice.uniform(-NOISE, NOISE))
            checked = self._flags["check"] and not (in_place and collective in ("alltoall", "sendrecv"))
            wrong = min(elements, 1 + elements // 1_000_000) * corrupted if checked else None
            return Half(
                seconds * 1e6, size / seconds / 1e9, size / seconds / 1e9 * fabric.bus_factor(collective, ranks), wrong
            )

        return Row(size, elements, kind, operation, root, (half(False), half(True)))

    async def _spend(self, seconds: float) -> None:
        """Let time pass, but notice at once when a peer goes. A hung collective waits here for ever."""
        communicator, loop, limit = self._communicator, asyncio.get_running_loop(), self._flags["timeout"]
        began = loop.time()
        await asyncio.sleep(0)
        while True:
            communicator.check_alive()
            hung, elapsed = any(host.machine.hangs for host in communicator.hosts), loop.time() - began
            if hung and limit and elapsed >= limit:
                raise Failure(self._first.name, 4, f"{self._first.name}: Test timeout ({limit}s) common.cu:473")
            if not hung and elapsed >= seconds:
                return
            waits = [asyncio.ensure_future(host.place.disturbed()) for host in communicator.hosts]
            try:
                patience = (limit - elapsed if limit else None) if hung else seconds - elapsed
                await asyncio.wait(waits, timeout=patience, return_when=asyncio.FIRST_COMPLETED)
            finally:
                await cancel(*waits)

    async def _conclude(self, rows: list[Row]) -> int:
        halves = [half for row in rows for half in row.halves]
        wrong, average = (
            sum(bool(half.wrong) for half in halves),
            sum(half.bus_bandwidth for half in halves) / max(1, len(halves)),
        )
        floor = re.match(r"\d+\.?\d*", self._communicator.env.get("NCCL_TESTS_MIN_BW", ""))
        fast_enough = average >= 0.9 * float(floor[0]) if floor else None
        await self._show(_from_first(output.footer(self._program, wrong, average, fast_enough)))
        if path := self._flags.given["output_file"]:
            content = output.as_json(self._argv, self._communicator.ranks, rows, wrong, average)
            try:
                await self._first.place.write_file(path, json.dumps(content))
            except OSError as error:
                await self._show(_from_first([f"# cannot write {path}: {error.strerror}"]))
        return 7 if wrong or fast_enough is False else 0


def _group_of(index: int, first: Rank) -> int:
    """`NCCL_TESTS_SPLIT` makes parallel groups; the figures are those of the first."""
    env = first.host.env
    rule = f"AND {env['NCCL_TESTS_SPLIT_MASK']}" if "NCCL_TESTS_SPLIT_MASK" in env else env.get("NCCL_TESTS_SPLIT", "")
    match = re.fullmatch(r"\s*(AND|OR|MOD|DIV|[&|%/])\s*(0X[\dA-F]+|0B[01]+|0|[1-9]\d*)\s*", rule.upper())
    if not match:
        return 0
    operator, operand = match[1], int(match[2], 0)
    if operator in ("AND", "&", "OR", "|"):
        return index & operand if operator in ("AND", "&") else index | operand
    return divmod(index, operand or 1)[operator in ("MOD", "%")]


def _from_first(lines: Iterable[str]) -> list[debug_log.Line]:
    return [(0, line) for line in lines]


async def _fail(failure: Failure, show: Printer) -> int:
    await show(_from_first([*failure.lines, f" .. {failure.host} pid 100: Test failure common.cu:937"]))
    return failure.code
