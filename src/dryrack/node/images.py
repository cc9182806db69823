"""What stands in for an image. Nothing is pulled: the cluster file's `images:` table decides."""

import asyncio
import tarfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from dryrack.config.cluster_file import ImageRule
from dryrack.driver.nccl.perf import SCRIPT_VARIABLE, SCRIPTS
from dryrack.node.image_archive import unpack


class ImageError(Exception):
    pass


@dataclass(frozen=True)
class Image:
    """With no fields set, the host's own system folders."""

    rootfs: Path | None = None
    python: Path | None = None
    idle: bool = False
    entrypoint: Sequence[str] = ()
    default_args: Sequence[str] = ()
    env: dict[str, str] = field(default_factory=dict)
    workdir: str = ""


HOST_IMAGE = Image()
# The images of NVCRE's guide. They come after the user's rules.
_BUILT_IN = {f"nvcre-nccl-stub:{script}": Image(env={SCRIPT_VARIABLE: script}) for script in SCRIPTS}


class Images:
    def __init__(self, cache: Path) -> None:
        self.rules: Sequence[ImageRule] = ()
        self._cache = cache
        self._unpacked: dict[tuple[Path, int], asyncio.Future[Image]] = {}

    async def resolve(self, reference: str) -> Image:
        rule = next((rule for rule in self.rules if fnmatchcase(reference, rule.match)), None)
        if rule is None:
            return _BUILT_IN.get(reference.rpartition("/")[2], HOST_IMAGE)
        if rule.idle:
            return Image(idle=True)
        path = Path(rule.python or rule.rootfs or rule.archive or "")
        try:
            version = (path, path.stat().st_mtime_ns)
            if not rule.archive:
                return Image(python=path) if rule.python else Image(rootfs=path)
            if version not in self._unpacked:
                self._unpacked[version] = asyncio.ensure_future(asyncio.to_thread(self._unpack, path))
            return await asyncio.shield(self._unpacked[version])
        except (OSError, tarfile.TarError, ValueError, LookupError, TypeError, EOFError) as error:
            raise ImageError(f'Failed to load image "{reference}" from {path}: {error}') from None

    def _unpack(self, archive: Path) -> Image:
        rootfs, config = unpack(archive, self._cache)
        return Image(
            rootfs=rootfs,
            entrypoint=config.get("Entrypoint") or (),
            default_args=config.get("Cmd") or (),
            env=dict(entry.partition("=")[::2] for entry in config.get("Env") or ()),
            workdir=config.get("WorkingDir") or "",
        )
