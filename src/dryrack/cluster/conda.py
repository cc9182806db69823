"""Installs conda packages with py-rattler, which checks each against its published hash."""

import asyncio
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import rattler

from dryrack.cluster.progress import Progress
from dryrack.errors import StartError


class _Reporter:
    """The two callbacks of `rattler.InstallerReporter` that a progress bar needs."""

    def __init__(self, progress: Progress, total: int) -> None:
        self._progress, self._total = progress, total
        self._received: list[int] = []

    def on_download_start(self, cache_entry: int) -> int:
        self._received.append(0)
        return len(self._received) - 1

    def on_download_progress(self, download_idx: int, progress: int, total: int | None) -> None:
        self._received[download_idx] = progress
        self._progress.download(sum(self._received), self._total)


def install_packages(pins: Mapping[str, str], scratch: Path, progress: Progress) -> Path:
    """The prefix, somewhere in `scratch`. The programs in it find their libraries wherever it is moved."""
    channel = os.environ.get("DRYRACK_CHANNEL", "conda-forge")

    async def install() -> None:
        records = await rattler.solve(
            [channel],
            [f"{name} =={version}" for name, version in pins.items()],
            gateway=rattler.Gateway(cache_dir=scratch / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        reporter: Any = _Reporter(progress, sum(record.size or 0 for record in records))
        await rattler.install(records, scratch / "prefix", scratch / "packages", show_progress=False, reporter=reporter)

    try:
        asyncio.run(install())
    except Exception as error:  # rattler's errors share no base class
        advice = "DRYRACK_CHANNEL names a mirror, and DRYRACK_BINARIES a folder of your own programs"
        raise StartError(f"the download from {channel} failed: {' '.join(str(error).split())}\n{advice}.") from None
    return scratch / "prefix"
