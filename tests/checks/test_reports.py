from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import msgspec
import pytest
from harness import cli

from dryrack.checks.formats.files import write_report
from dryrack.checks.report import CheckResult, FailedNode, NodeSummary, Report, Sweep, summarise

STORED = Path(__file__).parent.parent / "formats" / "report-1.json"
HOSTILE = '<script>alert(1)</script> & "]]> [bold] \x1b[2J'


def hostile_report():
    failed = CheckResult(
        name="nccl",
        status="fail",
        evidence=[HOSTILE],
        cause=HOSTILE,
        hint=HOSTILE,
        nodes=[HOSTILE],
        failed_nodes=[FailedNode(HOSTILE, HOSTILE)],
        sweeps=[Sweep(HOSTILE, [(8, 0.0)])],
    )
    others = [CheckResult(name=status, status=status) for status in ("pass", "inconclusive", "skip")]
    return summarise("dryrack smoke", [failed, *others], [NodeSummary(HOSTILE, HOSTILE, HOSTILE, simulated=True)])


def test_a_stored_report_still_opens_whole():
    stored = msgspec.json.decode(STORED.read_bytes())
    written = msgspec.json.decode(msgspec.json.decode(STORED.read_bytes(), type=Report).to_json())
    for before, now in zip(stored.pop("checks"), written["checks"], strict=True):
        assert now | before == now  # fields may be added
    assert written | stored == written and stored["schema"] == 1


def test_the_page_keeps_text_as_text_and_loads_nothing(tmp_path):
    write_report(hostile_report(), page := tmp_path / "new" / "report.HTML")
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.extend([tag, *dict(attributes)])
    parser.handle_data = texts.append
    parser.feed(page.read_text())
    assert not {"script", "src", "link"} & set(tags) and "svg" in tags
    assert "<script>alert(1)</script>" in "".join(texts) and "SIMULATED" in texts


def test_junit_is_well_formed_and_never_shows_doubt_as_a_pass(tmp_path):
    write_report(hostile_report(), path := tmp_path / "report.xml")
    cases = {case.get("name"): [child.tag for child in case] for case in ElementTree.parse(path).iter("testcase")}
    assert "failure" in cases["nccl"] and "error" in cases["inconclusive"] and "skipped" in cases["skip"]
    assert not {"failure", "error", "skipped"} & set(cases["pass"])


def test_a_terminal_gets_no_escape_code_from_a_log():
    run = cli("diagnose", "nccl", input="a: Test CUDA failure \x1b]0;title\x07 [bold]x")
    assert run.returncode == 1 and "[bold]x" in run.stdout and "\x1b" not in run.stdout


@pytest.mark.parametrize(
    ("flags", "cause"),
    [(["--report", "r.pdf"], ".pdf"), (["--only", "cudaa"], "cuda"), (["--nccl-env", "X"], "NAME=VALUE")],
)
def test_bad_flags_are_named(gpu_cluster, flags, cause):
    run = cli("smoke", "--name", gpu_cluster.name, *flags)
    assert run.returncode == 2 and cause in run.stderr
