"""Gathers the facts of an nccl-tests log. What it keeps grows with the number of hosts, never with the log."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from dryrack.checks.nccl.known_errors import ANY_ERROR, ERRORS, KnownError
from dryrack.checks.nccl.log_lines import without_decoration
from dryrack.checks.nccl.rows import Row, parse_row, row_tokens, starts_row

MAX_HOSTS, MAX_SIZES, MAX_PATHS = 20_000, 512, 256
_NCCL_LINE = re.compile(r":\d+:\d+ \[-?\d+\] (?:\S+ )?NCCL (INFO|WARN|TRACE) ")
_HOST_AT_END = re.compile(r"[\w.-]{1,253}$")
_RANK = re.compile(r"Rank +(\d{1,7}) (?:Group +\d+ )?(?:Pid +(\d+) )?on +(\S+) device +\d+ \[[^\]]*\] ?(.*)")
_CHANNEL = re.compile(r"(?:Channel|Ring|CollNet) \d+(?:/\d+)? :.* via +(.+?)(?: comm 0x.*)?\s*$")
_FOOTER = re.compile(r"Out of bounds values *: *(\d{1,18})")
_TEST_ERROR_HOST = re.compile(r"\s*([\w.-]+): Test ")


@dataclass(slots=True)
class Samples:
    count: int = 0
    algorithm_total: float = 0
    bus_total: float = 0

    @property
    def algorithm_mean(self) -> float:
        return self.algorithm_total / self.count

    @property
    def bus_mean(self) -> float:
        return self.bus_total / self.count


@dataclass
class NcclLog:
    is_empty: bool = True
    simulated: bool = False
    program: str = ""
    ranks: int = 0
    rank_lines: int = 0
    rank_hosts: set[str] = field(default_factory=set)
    debug_hosts: set[str] = field(default_factory=set)
    models: set[str] = field(default_factory=set)
    separate_jobs: bool = False
    paths: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))  # by host
    adapters: dict[str, list[str]] = field(default_factory=dict)  # by host
    networks: set[str] = field(default_factory=set)
    provider: str = ""
    mnnvl: bool = False
    rows: int = 0
    peak: Row | None = None
    sweep: dict[int, float] = field(default_factory=dict)
    samples: dict[int, Samples] = field(default_factory=dict)  # by size
    reduced_to: int = 0  # the largest size, if the test lowered it to fit the memory
    wrong_rows: int = 0
    was_checked: bool = False
    starts: int = 0
    footers: int = 0
    is_cut: bool = False
    errors: dict[KnownError, tuple[str, str]] = field(default_factory=dict)  # the first host and line of each

    @property
    def hosts(self) -> set[str]:
        return self.rank_hosts or self.debug_hosts


def read_log(lines: Iterable[str]) -> NcclLog:
    reader = _Reader()
    for line in lines:
        reader.feed(without_decoration(line))
    return reader.log


class _Reader:
    def __init__(self) -> None:
        self.log = NcclLog()
        self._partial: list[str] = []
        self._half_width: int | None = None
        self._halves, self._errors_are_counts = 2, True
        self._first_ranks: set[tuple[str, str]] = set()  # the host and pid of each rank 0 of this program
        self._run_hosts: set[str] = set()
        self._is_open = self._spans_hosts = False

    def feed(self, line: str) -> None:
        self.log.is_empty = self.log.is_empty and not line.strip()
        host = ""
        if "NCCL " in line and (marker := _NCCL_LINE.search(line)):
            before, host = self._split_host(line[: marker.start()])
            self._debug_line(host, line[marker.end() :])
            self._row_piece(before)  # a debug line can land inside a row
            if marker[1] != "WARN":
                return
        elif "#" not in line and self._row_piece(line):
            return
        else:
            self._test_line(line)
        if ANY_ERROR.search(line):
            named = _TEST_ERROR_HOST.match(line)
            error = next(error for error in ERRORS if re.search(error.pattern, line))
            self.log.errors.setdefault(error, (host or (named[1] if named else ""), line.strip()[:400]))

    def _split_host(self, text: str) -> tuple[str, str]:
        """A row's last cell and the host's name may have run together."""
        word = match[0] if (match := _HOST_AT_END.search(text[-253:])) else ""
        known = (
            word[start:]
            for start in range(len(word))
            if word[start:] in self.log.rank_hosts or word[start:] in self.log.debug_hosts
        )
        host = next(known, word) if len(word) < len(text) and text[0] != "[" else word
        return text[: len(text) - len(host)], host

    def _debug_line(self, host: str, text: str) -> None:
        log = self.log
        if host not in log.debug_hosts and len(log.debug_hosts) >= MAX_HOSTS:
            return
        log.debug_hosts.add(host)
        if " via " in text and (channel := _CHANNEL.match(text)):
            if len(log.paths[host]) < MAX_PATHS:
                log.paths[host].add(channel[1][:80])
            log.mnnvl |= "MNNVL" in channel[1]
        elif text.startswith("NET/IB : Using"):
            log.adapters[host] = re.findall(r"\[\d+\]([\w.+-]+):\d", text)[:64]
        elif text.startswith("Using network ") and len(log.networks) < MAX_PATHS:
            log.networks.add(text.removeprefix("Using network ").strip()[:80])
        elif "NET/OFI" in text and (provider := re.search(r"selected provider is (\w+)", text, re.IGNORECASE)):
            log.provider = provider[1].lower()
        elif " nRanks " in text:
            log.mnnvl |= text.rstrip().endswith("MNNVL 1")
            if not log.rank_hosts and (ranks := re.search(r" nRanks (\d{1,7})", text)):
                log.ranks = max(log.ranks, int(ranks[1]))

    def _row_piece(self, text: str) -> bool:
        tokens = row_tokens(text)
        if starts_row(tokens):
            self._partial = []
        elif not (self._partial and tokens and re.fullmatch(r"[\d.e+-]+|N/A", tokens[0])):
            return False
        self._partial, self.log.is_cut = [*self._partial, *tokens][:32], True
        if row := parse_row(self._partial, half_width=self._half_width, halves=self._halves):
            self._partial = []
            self._record(row)
        return True

    def _record(self, row: Row) -> None:
        log = self.log
        log.rows += 1
        log.was_checked |= row.wrong is not None
        log.wrong_rows += self._errors_are_counts and (row.wrong or 0) >= 1
        if log.peak is None or row.bus_bandwidth > log.peak.bus_bandwidth:
            log.peak = row
        if row.size and (row.size in log.sweep or len(log.sweep) < MAX_SIZES):
            log.sweep[row.size] = max(log.sweep.get(row.size, 0), row.bus_bandwidth)
            samples = log.samples.setdefault(row.size, Samples())
            samples.count += 1
            samples.algorithm_total += row.algorithm_bandwidth
            samples.bus_total += row.bus_bandwidth

    def _test_line(self, line: str) -> None:
        log = self.log
        log.simulated |= "SIMULATED" in line
        if "Rank " in line and (rank := _RANK.search(line)):
            self._rank(int(rank[1]), rank[2] or "", rank[3], rank[4].strip())
        elif "Collective test starting:" in line:
            if (program := line.rpartition(":")[2].strip()[:80]) != log.program:
                self._first_ranks.clear()
            log.program = program
        elif "nThread" in line:
            log.separate_jobs |= log.starts > log.footers and not log.rows and not log.errors and not log.rank_hosts
            log.starts, log.is_cut = log.starts + 1, True
        elif "Reducing" in line and (reduced := re.search(r"Reducing maxBytes to (\d{1,18})", line)):
            log.reduced_to = int(reduced[1])
        elif "algbw" in line:
            self._half_width, self._halves = 8 if "i_min" in line else 4, min(2, line.count("algbw"))
            self._errors_are_counts = "#wrong" in line  # before 2.13 the column is a rounding error
        elif footer := _FOOTER.search(line):
            log.footers, log.is_cut, self._is_open, self._partial = log.footers + 1, False, False, []
            log.wrong_rows = log.wrong_rows or int(footer[1])

    def _rank(self, rank: int, pid: str, host: str, model: str) -> None:
        log = self.log
        if rank == 0:
            # Two rank 0s are two jobs if they overlap, or if each keeps to a host of its own or to one rank.
            others = {other for other in self._first_ranks if other != (host, pid)}
            apart = not self._spans_hosts and (log.ranks == 1 or any(other != host for other, _ in others))
            log.separate_jobs |= bool(others) and ((self._is_open and not log.errors) or apart)
            self._first_ranks = {(host, pid), *list(others)[:1]}
            self._is_open, self._run_hosts = True, set()
        if len(log.rank_hosts) < MAX_HOSTS:
            self._run_hosts.add(host)
            log.rank_hosts.add(host)
            log.models |= {model[:80]} if len(log.models) < 16 else set()
        self._spans_hosts |= len(self._run_hosts) > 1
        log.ranks, log.rank_lines = max(log.ranks, rank + 1), log.rank_lines + 1
