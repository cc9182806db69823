"""What stands in for an image. Nothing is pulled: the cluster file's `images:` table decides."""

import asyncio
import tarfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from dryrack.config.cluster_file import ImageRule
from dryrack.driver.nccl.perf import SCRIPT_VARIABLE, SCRIPTS
from dryrack.node.confined_paths import resolve_inside
from dryrack.node.image_archive import unpack

SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_SSH = ("ssh", "sshd")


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
    programs: dict[str, str] = field(default_factory=dict)  # where it has its own MPI and OpenSSH


HOST_IMAGE = Image()
# The images of NVCRE's guide. They come after the user's rules.
_BUILT_IN = {f"nvcre-nccl-stub:{script}": Image(env={SCRIPT_VARIABLE: script}) for script in SCRIPTS}


def built_in_image(reference: str) -> Image:
    return _BUILT_IN.get(reference.rpartition("/")[2], HOST_IMAGE)


class Images:
    def __init__(self, cache: Path) -> None:
        self.rules: Sequence[ImageRule] = ()
        self._cache = cache
        self._unpacked: dict[tuple[Path, int], asyncio.Future[Image]] = {}

    async def resolve(self, reference: str) -> Image:
        rule = next((rule for rule in self.rules if fnmatchcase(reference, rule.match)), None)
        if rule is None:
            return built_in_image(reference)
        if rule.idle:
            return Image(idle=True)
        if rule.host:
            return Image(programs=_programs(Path("/"), SYSTEM_PATH))
        path = Path(rule.python or rule.rootfs or rule.archive or "")
        try:
            version = (path, path.stat().st_mtime_ns)
            if rule.python:
                own = _programs(Path("/"), f"{path}/bin:{path}/sbin")
                return Image(python=path, programs=own and _programs(Path("/"), SYSTEM_PATH, _SSH) | own)
            if rule.rootfs:
                return Image(rootfs=path, programs=_programs(path, SYSTEM_PATH))
            if version not in self._unpacked:
                self._unpacked[version] = asyncio.ensure_future(asyncio.to_thread(self._unpack, path))
            return await asyncio.shield(self._unpacked[version])
        except (OSError, tarfile.TarError, ValueError, LookupError, TypeError, EOFError) as error:
            raise ImageError(f'Failed to load image "{reference}" from {path}: {error}') from None

    def _unpack(self, archive: Path) -> Image:
        rootfs, config = unpack(archive, self._cache)
        env = dict(entry.partition("=")[::2] for entry in config.get("Env") or ())
        return Image(
            rootfs=rootfs,
            programs=_programs(rootfs, f"{env.get('PATH', SYSTEM_PATH)}:/usr/sbin"),
            entrypoint=config.get("Entrypoint") or (),
            default_args=config.get("Cmd") or (),
            env=env,
            workdir=config.get("WorkingDir") or "",
        )


def _programs(root: Path, search: str, names: Sequence[str] = ("mpirun", "mpiexec", *_SSH)) -> dict[str, str]:
    paths = ((name, f"{folder}/{name}") for name in names for folder in reversed(search.split(":")))
    return {name: path for name, path in paths if (root / resolve_inside(root, path).lstrip("/")).is_file()}
