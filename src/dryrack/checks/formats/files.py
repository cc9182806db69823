"""`--report FILE`: the suffix picks the format."""

import os
from collections.abc import Sequence
from pathlib import Path

from dryrack.checks.report import Report
from dryrack.errors import InputError, unknown

_SUFFIXES = (".json", ".xml", ".html")


def check_destinations(paths: Sequence[Path]) -> None:
    """Before the run, so that its result cannot be lost to a typing error."""
    for path in paths:
        if path.suffix.lower() not in _SUFFIXES:
            raise InputError(f"--report {path}: {unknown('format', path.suffix, _SUFFIXES)}")
        existing = next(folder for folder in path.absolute().parents if folder.exists())
        if path.is_dir() or not existing.is_dir() or not os.access(path if path.exists() else existing, os.W_OK):
            raise InputError(f"--report {path}: cannot write there")


def write_report(report: Report, path: Path) -> None:
    if path.suffix.lower() == ".json":
        content = report.to_json() + "\n"
    elif path.suffix.lower() == ".xml":
        from dryrack.checks.formats.junit import as_junit

        content = as_junit(report)
    else:
        from dryrack.checks.formats.page import as_page

        content = as_page(report)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content, encoding="utf-8")
    except OSError as error:
        raise InputError(f"--report {path}: {error.strerror}") from None
