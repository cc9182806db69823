"""A report as text."""

import sys

from dryrack.checks.report import CheckResult, Report
from dryrack.cli.terminal import inert

_COLOURS = {"pass": 32, "fail": 31, "inconclusive": 33, "skip": 2}
_MAX_EVIDENCE = 10


def print_report(report: Report) -> None:
    for check in report.checks:
        print(f"{_painted(check.status, 13)} {inert(check.name):<16} {check.seconds:5.1f} s  {check.layer}".rstrip())
        for line in _details(check):
            print(f"    {inert(line)}")
    print()
    for node in report.failed_nodes:
        print(inert(f"Bad node {node.name}: {node.reason}"))
    counts = f": {report.nodes_tested} of {report.nodes_expected} nodes tested" if report.nodes_expected else ""
    print(f"{_painted(report.verdict)}{' (SIMULATED)' * report.simulated}{counts}")


def _details(check: CheckResult) -> list[str]:
    evidence = [line for line in check.evidence if line not in check.cause]
    rest = [f"... and {len(evidence) - _MAX_EVIDENCE} more in -o json"] if len(evidence) > _MAX_EVIDENCE else []
    cause = [check.cause if check.status == "skip" else f"Cause: {check.cause}"] if check.cause else []
    return [*evidence[:_MAX_EVIDENCE], *rest, *cause, *([f"Next: {check.hint}"] if check.hint else [])]


def _painted(status: str, width: int = 0) -> str:
    text = status.upper().ljust(width)
    return f"\x1b[1;{_COLOURS[status]}m{text}\x1b[0m" if sys.stdout.isatty() else text
