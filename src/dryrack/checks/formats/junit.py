"""JUnit XML. It has no word for inconclusive, so that is an error: a CI must not show it green."""

import re
from typing import Any

from junitparser import Error, Failure, JUnitXml, Skipped, TestCase, TestSuite

from dryrack.checks.report import Report

_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_RESULTS = {"fail": Failure, "inconclusive": Error, "skip": Skipped}


def as_junit(report: Report) -> str:
    title = report.title + " (SIMULATED)" * report.simulated
    suite = TestSuite(title)
    suite.add_property("simulated", str(report.simulated).lower())
    for check in report.checks:
        case = TestCase(check.name, title, check.seconds)
        if kind := _RESULTS.get(check.status):
            result = kind(_legal(check.cause), check.status)
            result.text = _legal(check.hint)
            case.result = [result]
        case.system_out = _legal("\n".join([*check.evidence, *map(str, check.timeline)]))
        suite.add_testcase(case)
    document: Any = JUnitXml(title)
    document.add_testsuite(suite)
    document.update_statistics()
    text: str = document.tostring().decode()
    return text


def _legal(text: str) -> str:
    return _NOT_XML.sub("\ufffd", text)
