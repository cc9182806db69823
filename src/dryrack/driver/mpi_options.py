"""Open MPI's `mpirun` command line and hostfile, and the mapping of ranks to hosts."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, cycle, islice, zip_longest

from dryrack.driver.process import Exit

MAX_RANKS = 50_000
_ALIASES = {
    **dict.fromkeys(("np", "n", "c"), "np"),
    **dict.fromkeys(("N", "npernode", "ppn", "perhost"), "N"),
    **dict.fromkeys(("H", "host", "hosts"), "host"),
    **dict.fromkeys(("hostfile", "machinefile", "default-hostfile", "f"), "hostfile"),
}
# How many values each takes. Those that `Options` does not read concern only real processes.
_VALUE_COUNTS = {
    **dict.fromkeys(("np", "N", "host", "hostfile", "x", "map-by", "bind-to", "rank-by", "wdir", "wd", "prefix"), 1),
    **dict.fromkeys(("timeout", "cpus-per-proc", "cpu-set", "output-filename", "output"), 1),
    **dict.fromkeys(("mca", "gmca", "prtemca", "pmixmca", "genv", "env"), 2),
    **dict.fromkeys(("allow-run-as-root", "oversubscribe", "tag-output", "timestamp-output", "display-map"), 0),
    **dict.fromkeys(("display-allocation", "report-bindings", "use-hwthread-cpus", "merge-stderr-to-stdout"), 0),
    **dict.fromkeys(("v", "verbose", "q", "quiet", "nooversubscribe", "version", "V"), 0),
}


@dataclass
class Options:
    values: dict[str, str] = field(default_factory=dict)
    exported: dict[str, str] = field(default_factory=dict)
    command: Sequence[str] = ()

    def count(self, name: str) -> int | None:
        if name not in self.values:
            return None
        if not re.fullmatch(r"\d{1,9}", self.values[name]) or int(self.values[name]) > MAX_RANKS:
            raise Exit(1, boxed(f'Option -{name} needs a number up to {MAX_RANKS}, not "{self.values[name]}".'))
        return int(self.values[name]) or None


def boxed(text: str) -> str:
    return f"{'-' * 74}\n{text}\n{'-' * 74}"


def parse_options(arguments: Sequence[str], env: Mapping[str, str]) -> Options:
    options, rest = Options(), list(arguments)
    while rest and rest[0].startswith("-") and (given := rest.pop(0)) != "--":
        spelled, has_value, value = given.lstrip("-").partition("=")
        name = _ALIASES.get(spelled, spelled)
        rest[:0] = [value] if has_value else []
        if name not in _VALUE_COUNTS:
            raise Exit(1, f"mpirun: Error: unknown option \"{given}\"\nType 'mpirun --help' for usage.")
        if len(rest) < _VALUE_COUNTS[name]:
            raise Exit(1, f'mpirun: Error: option "{given}" did not have enough parameters ({_VALUE_COUNTS[name]})')
        values = [rest.pop(0) for _ in range(_VALUE_COUNTS[name])]
        variable, assigned, content = "=".join(values).partition("=")
        if name in ("x", "genv", "env") and (assigned or variable in env):
            options.exported[variable] = content if assigned else env[variable]
        options.values[name] = " ".join(values)
    options.command = rest
    return options


def parse_hosts(entries: Sequence[str], default_slots: int) -> dict[str, int]:
    """`name`, `name slots=N` and `name:N`. A repeated name adds up."""
    slots: dict[str, int] = {}
    for entry in filter(None, (entry.partition("#")[0].strip() for entry in entries)):
        match = re.fullmatch(r"([\w.@-]+)(?::(\d{1,6})|\s+slots\s*=\s*(\d{1,6}))?(?:\s+max[-_]slots\s*=\s*\d+)?", entry)
        if not match:
            raise Exit(1, boxed(f"Open RTE detected a parse error in the hostfile:\n    {entry}"))
        slots[match[1]] = slots.get(match[1], 0) + int(match[2] or match[3] or default_slots)
    return slots


def map_ranks(options: Options, slots: Mapping[str, int]) -> list[str]:
    """Each rank's host."""
    policy = options.values.get("map-by", "").lower()
    each = options.count("N") or (int(match[1]) if (match := re.match(r"ppr:(\d{1,4}):node", policy)) else None)
    seats = [[host] * (each or count) for host, count in slots.items()]
    dealt = chain.from_iterable(zip_longest(*seats, fillvalue="") if policy.startswith("node") else seats)
    order = list(islice(filter(None, dealt), MAX_RANKS))
    wanted = options.count("np") or len(order)
    fits = 0 < wanted <= len(order) and (each or 0) <= min(slots.values())
    if not fits and not (order and ("oversubscribe" in options.values or ":oversubscribe" in policy)):
        shortage = (
            f"There are not enough slots available in the system to satisfy the {wanted}\nslots that were requested"
        )
        raise Exit(1, boxed(f"{shortage} by the application:\n\n  {options.command[0]}"))
    return list(islice(cycle(order), wanted))
