"""A report as text."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

import typer

from dryrack.checks.formats.files import write_report
from dryrack.checks.report import NOT_ASKED_FOR, CheckResult, Report
from dryrack.cli.options import Format
from dryrack.cli.terminal import inert

_COLOURS = {"pass": 32, "fail": 31, "inconclusive": 33, "skip": 2}


def deliver(report: Report, output: Format, files: Sequence[Path]) -> NoReturn:
    print(report.to_json()) if output is Format.json else print_report(report)
    for path in files:
        write_report(report, path)
    raise typer.Exit(report.exit_code)


def print_report(report: Report, *, evidence: int = 10) -> None:
    for check in (check for check in report.checks if check.cause != NOT_ASKED_FOR):
        print(f"{_painted(check.status, 13)} {inert(check.name):<16} {check.seconds:5.1f} s  {check.layer}".rstrip())
        for line in _details(check, evidence):
            print(f"    {inert(line)}")
    print()
    _print_heat_map(report)
    for node in report.failed_nodes:
        print(inert(f"Bad node {node.name}: {node.reason}"))
    counts = f": {report.nodes_tested} of {report.nodes_expected} nodes tested" if report.nodes_expected else ""
    rounds = f", {report.rounds} round{'s' * (report.rounds > 1)} of isolation" if report.rounds else ""
    print(f"{_painted(report.verdict)}{' (SIMULATED)' * report.simulated}{counts}{rounds}")


def _print_heat_map(report: Report) -> None:
    if not (paths := report.readings()):
        return
    print(f"Bus bandwidth{' (SIMULATED)' * report.simulated}, a mark for each node: # healthy, - slow, x no result")
    racks = report.racks()
    for rack, nodes in racks.items():
        for path, by_node in paths.items():
            if found := [by_node[node.name] for node in nodes if node.name in by_node]:
                marks = "".join("#" if one.is_healthy else "-" if one.bandwidth else "x" for one in found)
                low, high = (f"{pick(one.bandwidth for one in found):.0f}" for pick in (min, max))
                span = low if low == high else f"{low} to {high}"
                print(
                    inert(f"    {rack:<{max(map(len, racks))}}  {path:<{max(map(len, paths))}}  {marks}  {span} GB/s")
                )
    print()


def _details(check: CheckResult, most: int) -> list[str]:
    evidence = [line for line in check.evidence if line not in check.cause]
    rest = [f"... and {len(evidence) - most} more in -o json"] if len(evidence) > most else []
    cause = [check.cause if check.status == "skip" else f"Cause: {check.cause}"] if check.cause else []
    return [
        *evidence[:most],
        *rest,
        *map(str, check.timeline),
        *cause,
        *([f"Next: {check.hint}"] if check.hint else []),
    ]


def _painted(status: str, width: int = 0) -> str:
    text = status.upper().ljust(width)
    return f"\x1b[1;{_COLOURS[status]}m{text}\x1b[0m" if sys.stdout.isatty() else text
