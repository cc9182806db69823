"""The flags of `dryrack certify`."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import msgspec

from dryrack.checks.certify.spec import DEFAULT_SPEC, Spec, read_spec
from dryrack.checks.nccl.options import NcclOptions
from dryrack.checks.placement import toleration
from dryrack.checks.report import Report
from dryrack.errors import InputError
from dryrack.kube.objects import Obj


@dataclass(frozen=True, kw_only=True)
class CertifyOptions(NcclOptions):
    file: str | Path | Obj | None = None
    retest_failed: str | Path | None = None
    isolate: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        _ = self.spec, self.suspects  # bad files are refused before anything is created

    @cached_property
    def spec(self) -> Spec:
        return read_spec(self.file) if self.file else DEFAULT_SPEC

    @cached_property
    def suspects(self) -> list[str]:
        """The nodes that the earlier report blamed, or could not clear."""
        if not self.retest_failed:
            return []
        source = f"--retest-failed {self.retest_failed}"
        try:
            report = msgspec.json.decode(Path(self.retest_failed).read_text("utf-8-sig"), type=Report)
        except OSError as error:
            raise InputError(f"{source}: {error.strerror}") from None
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise InputError(f"{source}: not a JSON report of dryrack ({error})") from None
        names = [
            *(node.name for node in report.failed_nodes),
            *(node for one in report.checks for node in one.unproven),
        ]
        if not names:
            raise InputError(f"{source}: it names no failed node")
        return list(dict.fromkeys(names))

    def pod_tolerations(self) -> list[Obj]:
        return super().pod_tolerations() + list(map(toleration, self.spec.target.tolerations() if self.file else ()))
