"""The command line of the `*_perf` programs, read as getopt does."""

import getopt
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass

from dryrack.driver.process import Exit

TYPE_SIZES = {
    "int8": 1,
    "uint8": 1,
    "int32": 4,
    "uint32": 4,
    "int64": 8,
    "uint64": 8,
    "half": 2,
    "float": 4,
    "double": 8,
    "bfloat16": 2,
    "f8e4m3": 1,
    "f8e5m2": 1,
}
OPERATIONS = ("sum", "prod", "max", "min", "avg", "mulsum")
_FLAGS = {
    "t": "nthreads",
    "g": "ngpus",
    "b": "minbytes",
    "e": "maxbytes",
    "i": "stepbytes",
    "f": "stepfactor",
    "n": "iters",
    "m": "agg_iters",
    "w": "warmup_iters",
    "N": "run_cycles",
    "p": "parallel_init",
    "c": "check",
    "o": "op",
    "d": "datatype",
    "r": "root",
    "z": "blocking",
    "y": "stream_null",
    "T": "timeout",
    "G": "cudagraph",
    "C": "report_cputime",
    "a": "average",
    "R": "local_register",
    "x": "cta_policy",
    "u": "unalign",
    "M": "memory",
    "D": "device_implementation",
    "V": "device_cta_count",
    "J": "output_file",
    "S": "report_timestamps",
    "I": "per_iter_timing",
    "K": "per_iter_skip",
}
_DEFAULTS = {
    "nthreads": "1",
    "ngpus": "1",
    "minbytes": "32M",
    "maxbytes": "32M",
    "stepbytes": "1M",
    "stepfactor": "1",
    "iters": "20",
    "agg_iters": "1",
    "warmup_iters": "1",
    "run_cycles": "1",
    "check": "1",
    "op": "sum",
    "datatype": "float",
    "output_file": "",
}


@dataclass(frozen=True)
class Flags:
    given: dict[str, str]

    def __getitem__(self, name: str) -> int:
        """As C's strtol reads it."""
        digits = re.match(r"\s*[+-]?\d{1,18}", self.given.get(name, "0"))
        return int(digits[0]) if digits else 0

    def size(self, name: str) -> int:
        match = re.fullmatch(r"\s*(\d{1,18}\.?\d*(?:e\d)?)\s*(?:([kmg])\S*)?", self.given[name].lower())
        if not match:
            raise Exit(255, f"invalid size specified for '{name.replace('stepbytes', 'stepBytes')}'")
        return int(float(match[1]) * 1024 ** " kmg".index(match[2] or " "))

    @property
    def gpus(self) -> int:
        """That each process drives."""
        return max(1, self["nthreads"]) * max(1, self["ngpus"])

    def choices(self, name: str, known: Sequence[str]) -> Sequence[str]:
        value = self.given[name]
        return known if value == "all" else [value if value in known else _DEFAULTS[name]]


def parse_flags(argv: Sequence[str]) -> Flags:
    """Like the real programs, this answers an unknown option with the usage and exit code 0."""
    usage = f"USAGE: {os.path.basename(argv[0])} " + "".join(
        f"\n\t[-{short},--{name} <value>] " for short, name in _FLAGS.items()
    )
    try:
        options, _ = getopt.gnu_getopt(
            list(argv[1:]), ":".join(_FLAGS) + ":h", [*(f"{name}=" for name in _FLAGS.values()), "help"]
        )
    except getopt.GetoptError as error:
        raise Exit(
            0, f"{argv[0]}: invalid option -- '{error.opt}'\ninvalid option '?'\n{usage}", to_stdout=True
        ) from None
    named = {_FLAGS.get(option[1:], option.lstrip("-")): value for option, value in options}
    if named.keys() & {"h", "help"}:
        raise Exit(0, usage, to_stdout=True)
    flags = Flags(_DEFAULTS | named)
    smallest, largest, _ = map(flags.size, ("minbytes", "maxbytes", "stepbytes"))
    if smallest > largest:
        raise Exit(255, f"invalid sizes for 'minbytes' and 'maxbytes': {smallest} > {largest}")
    return flags
