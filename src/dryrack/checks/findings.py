"""What a check learned about each node, and how that adds up to its result."""

from collections.abc import Iterable
from typing import NamedTuple

from dryrack.checks.report import CheckResult, FailedNode, Status

_MAX_NAMED = 3


class Finding(NamedTuple):
    status: Status
    text: str
    hint: str = ""
    node: str = ""
    is_about_node: bool = True  # false when the cause lies in the check's own settings

    def on(self, node: str) -> "Finding":
        return self._replace(node=node) if self.is_about_node else self

    def __str__(self) -> str:
        return f"{self.node}: {self.text}" if self.node else self.text


class Concluded(Exception):
    """Ends a check, or its work on one node, early."""

    def __init__(self, finding: Finding) -> None:
        super().__init__(finding.text)
        self.finding = finding


def passed(text: str) -> Finding:
    return Finding("pass", text)


def failed(text: str, hint: str) -> Finding:
    return Finding("fail", text, hint)


def unsure(text: str, hint: str) -> Finding:
    return Finding("inconclusive", text, hint)


def skipped(text: str) -> Finding:
    return Finding("skip", text)


def conclude(findings: Iterable[Finding]) -> CheckResult:
    """The worst finding decides. With none at all there is no evidence."""
    findings = list(dict.fromkeys(findings)) or [unsure("there was nothing to check", "")]
    order: tuple[Status, ...] = ("fail", "inconclusive", "pass", "skip")
    status = next(status for status in order if any(finding.status == status for finding in findings))
    deciding = [] if status == "pass" else [finding for finding in findings if finding.status == status]
    more = f"; and {len(deciding) - _MAX_NAMED} more" if len(deciding) > _MAX_NAMED else ""
    return CheckResult(
        status=status,
        evidence=[str(finding) for finding in findings],
        cause="; ".join(map(str, deciding[:_MAX_NAMED])) + more,
        hint=" ".join(list(dict.fromkeys(finding.hint for finding in deciding if finding.hint))[:_MAX_NAMED]),
        nodes=sorted({finding.node for finding in findings if finding.node and finding.status in ("pass", "fail")}),
        failed_nodes=[
            FailedNode(finding.node, finding.text) for finding in deciding if finding.node and status == "fail"
        ],
    )
