import json
import zipfile
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import msgspec
import pytest
from harness import cli, refusal

from dryrack import Cluster, InputError
from dryrack.checks.formats.files import read_report, write_report
from dryrack.checks.report import CheckResult, FailedNode, NodeSummary, Part, Report, Sweep, summarise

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
        failed_nodes=[
            FailedNode(
                HOSTILE,
                HOSTILE,
                "hardware",
                (Part(kind="nic", name=HOSTILE, guid=HOSTILE, blame="hardware", problem=HOSTILE),),
            )
        ],
        sweeps=[Sweep(HOSTILE, [(8, 0.0)])],
    )
    others = [CheckResult(name=status, status=status) for status in ("pass", "inconclusive", "skip")]
    return summarise("dryrack smoke", [failed, *others], [NodeSummary(HOSTILE, HOSTILE, HOSTILE, simulated=True)])


def contains(now, before):
    """Fields may be added at any depth, and nothing else may differ."""
    if isinstance(before, dict):
        return all(key in now and contains(now[key], value) for key, value in before.items())
    if isinstance(before, list):
        return len(now) == len(before) and all(map(contains, now, before))
    return now == before


def test_bad_nodes_are_listed_in_the_order_of_their_numbers():
    bad = [FailedNode(name, "it hung", "hardware") for name in ("worker-102", "worker-5", "worker-30")]
    report = summarise("dryrack certify", [CheckResult(name="nccl", status="fail", failed_nodes=bad)], [])
    assert [node.name for node in report.failed_nodes] == ["worker-5", "worker-30", "worker-102"]


def test_a_stored_report_still_opens_whole():
    stored = msgspec.json.decode(STORED.read_bytes())
    written = msgspec.json.decode(msgspec.json.decode(STORED.read_bytes(), type=Report).to_json())
    assert contains(written, stored) and stored["schema"] == 1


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
    assert cause in refusal("smoke", "--name", gpu_cluster.name, *flags)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_report_opens_however_it_was_saved(tmp_path, encoding):
    (path := tmp_path / "r.json").write_bytes(STORED.read_text().replace("\n", "\r\n").encode(encoding))
    assert read_report("--baseline", path) == read_report("--baseline", STORED)


@pytest.mark.parametrize(
    ("name", "content"), [("r.json", b"{}"), ("r.json", b"\xff\x00["), ("r.zip", b"PK"), ("r", b"")]
)
def test_a_file_that_is_no_report_is_named(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=r"--resume .*not a JSON report"):
        read_report("--resume", tmp_path / name)


def test_a_vendor_gets_the_part_first_with_the_raw_logs_and_what_changed(lab, tmp_path):
    flags = ["--name", lab.cluster.name, "--only", "inventory,gpu-health,nccl"]
    before, bundle = tmp_path / "before.json", tmp_path / "now.zip"
    assert cli("smoke", *flags, "--report", before).returncode == 0
    lab.cluster.fault_add("nic-slow", node="worker-2", nic=3, factor=0.25)
    run = cli("smoke", *flags, "--baseline", before, "--report", bundle)
    first, second, *_ = run.stdout.splitlines()
    assert first.split()[:2] == ["FAIL", "gpu-health"] and "worker-2: NIC ibp3 port 1: it runs at 100 Gb/s" in second
    with zipfile.ZipFile(bundle) as files:
        report = json.loads(files.read("report.json"))
        page = files.read("report.html").decode()
        logs = {name: files.read(name).decode() for name in files.namelist() if name.startswith("logs/")}
    assert report["run"].keys() >= {"started", "cluster", "version", "kubernetes"} and len(report["run"]["images"]) == 2
    [part] = report["failedNodes"][0]["parts"]
    assert page.index("Parts to replace") < page.index(part["guid"]) < page.index("<h2>Checks")
    assert page.count("4 x NVIDIA GB200 with no memory error") == 1  # it is said of three nodes
    [probe] = [text for name, text in logs.items() if "gpu-health" in name and "_worker-2_" in name]
    assert "Rate: 100" in probe and part["guid"] in probe
    for job in report["checks"][3]["facts"]["jobs"]:
        assert any(job["job"] in name and "Out of bounds values" in text for name, text in logs.items())
    changes = {(change["kind"], change["subject"]) for change in report["baseline"]["changes"]}
    assert changes == {
        *(("worse", subject) for subject in ("gpu-health", "nccl", "worker-2 in gpu-health", "worker-2 in nccl")),
        ("slower", "worker-2 over NICs"),
        ("changed", "worker-2 NIC ibp3 port 1 link"),
    }
    lab.cluster.fault_clear()
    again = lab.cluster.smoke(only=["gpu-health"], retest_failed=bundle, baseline=bundle)
    assert again.verdict == "pass" and again.check("gpu-health").nodes == ["worker-0", "worker-2", "worker-3"]
    assert ("better", "worker-2 in gpu-health") in {(change.kind, change.subject) for change in again.baseline.changes}
    with pytest.raises(InputError, match="nothing in it failed"):
        lab.cluster.smoke(retest_failed=before)


def test_a_retest_repeats_a_check_that_failed_with_no_node(lab, tmp_path):
    lab.cluster.smoke(only=["inventory", "dra"], dra_selector="false", report=tmp_path / "r.json")
    again = lab.cluster.smoke(retest_failed=tmp_path / "r.json")
    assert [(check.name, check.status) for check in again.checks if check.was_asked_for] == [("dra", "pass")]


def test_a_log_is_judged_from_python_and_printed_in_any_locale(tmp_path):
    (log := tmp_path / "n\u00f6de.log").write_text("NVRM: Xid (PCI:0000:53:00): 79, GPU has fallen off the bus.\n")
    assert [node.name for node in Cluster.diagnose_log(log).failed_nodes] == ["n\u00f6de"]
    assert "this is a kernel log" in Cluster.diagnose_nccl(log).checks[0].cause
    run = cli("diagnose", "log", log, env={"PYTHONIOENCODING": "ascii"})
    assert run.returncode == 1 and "Bad node n\\xf6de" in run.stdout, run.stderr
