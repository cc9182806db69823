"""What a sandbox's file system holds, as arguments for bubblewrap.

The root is private and in memory. Of the host it has only /usr and a few harmless files of /etc, read-only.
"""

import math
import os
import posixpath
import stat
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from dryrack import native
from dryrack.driver.nvml.layout import NAME as NVML
from dryrack.driver.tools import TOOLS, installed_tools
from dryrack.driver.view import View
from dryrack.node.confined_paths import open_inside, resolve_inside
from dryrack.node.images import SYSTEM_PATH, Image

PRIVATE = "/.dryrack"
INIT = f"{PRIVATE}/init"
DEFAULT_SHM_BYTES = 64 << 20
_NCCL_TESTS_FOLDERS = ("/opt/nccl_tests/build", "/opt/nccl-tests/build")  # where the usual images have them
_LIBRARY_FOLDERS = (f"/usr/lib/{os.uname().machine}-linux-gnu", "/usr/lib64", "/usr/lib")
_LINKS_INTO_USR = ("bin", "sbin", "lib", "lib32", "lib64")
_HOST_ETC = (
    *("alternatives", "ld.so.cache", "ld.so.conf", "ld.so.conf.d", "os-release", "services", "protocols"),
    *("ssl/certs", "ssl/openssl.cnf", "pki/tls/certs", "pki/ca-trust", "terminfo", "mime.types", "openmpi"),
)


@dataclass(frozen=True)
class Mount:
    root: Path  # a folder of ours, whose content a pod may control
    subpath: str
    target: str
    read_only: bool = False
    create: Literal["folder", "file"] = "folder"
    size: float = math.inf


@dataclass(frozen=True)
class Blueprint:
    hostname: str
    image: Image
    view: View
    mounts: Sequence[Mount] = ()
    hosts: str = "127.0.0.1\tlocalhost\n"
    resolver: str = ""
    workdir: str = "/"
    uid: int = 0
    gid: int = 0
    read_only_root: bool = False

    @property
    def real_tools(self) -> frozenset[str]:
        """The built-ins that give way to the image's own programs. OpenSSH cannot serve as a sandbox's root."""
        if "mpirun" not in self.image.programs:
            return frozenset()
        has_ssh = self.uid != 0 and {"ssh", "sshd"} <= self.image.programs.keys()
        return frozenset(("mpirun", "mpiexec", *("ssh", "sshd") * has_ssh))


def search_path(image: Image) -> str:
    path = image.env.get("PATH", SYSTEM_PATH)
    return f"{image.python}/bin:{path}" if image.python else path


class Filesystem:
    """Prepares `folder` for one sandbox. The descriptors in `fds` stay open until `cleanup` closes."""

    def __init__(self, blueprint: Blueprint, folder: Path, cleanup: ExitStack) -> None:
        self._blueprint, self._folder, self._cleanup = blueprint, folder, cleanup
        self._layer = folder / "layer"
        self._exposed: list[Path] = []
        self.fds: list[int] = []

    def arguments(self, *, overlay: bool, secrets: Sequence[Path], shared: Path) -> list[str]:
        blueprint = self._blueprint
        self._write_layer(overlay)
        arguments = [
            *(self._image_root(blueprint.image.rootfs) if blueprint.image.rootfs else self._host_root(overlay)),
            *self._python(),
            *self._masks(secrets),
            *self._kernel(shared),
            *("--ro-bind", native.INIT, INIT, "--ro-bind", native.TOOL, f"{PRIVATE}/tool"),
            *("--ro-bind", self._folder / "tools.sock", f"{PRIVATE}/tools.sock"),
            *("--ro-bind-try", self._folder / NVML, f"{PRIVATE}/{NVML}"),
            *("--perms", "1777", "--dir", self._resolved("/tmp"), "--dir", self._resolved(home_of(blueprint.uid))),
            *("--dir", self._resolved(blueprint.workdir)),
            *self._outranked(),
            *self._volumes(),
            *(("--remount-ro", "/") if blueprint.read_only_root else ()),
            *(("--remount-ro", "/usr") if blueprint.read_only_root and not blueprint.image.rootfs else ()),
        ]
        return [str(argument) for argument in arguments]

    def _resolved(self, path: str) -> str:
        """bubblewrap would follow an image's absolute links outside the new root."""
        if rootfs := self._blueprint.image.rootfs:
            return resolve_inside(rootfs, path)
        path = "/" + posixpath.normpath("/" + path).lstrip("/")
        in_usr = path.split("/")[1] in ("usr", *_LINKS_INTO_USR)
        return resolve_inside(Path("/"), path) if in_usr else path

    def _in_layer(self, path: str) -> Path:
        parent, name = posixpath.split(path)
        folder = self._layer / self._resolved(parent).lstrip("/")
        folder.mkdir(parents=True, exist_ok=True)
        return folder / name

    def _write_layer(self, overlay: bool) -> None:
        blueprint = self._blueprint
        user = (
            "" if blueprint.uid == 0 else f"user:x:{blueprint.uid}:{blueprint.gid}::{home_of(blueprint.uid)}:/bin/sh\n"
        )
        files = {"hostname": f"{blueprint.hostname}\n", "hosts": blueprint.hosts, "resolv.conf": blueprint.resolver}
        if not blueprint.image.rootfs:
            files["passwd"] = f"root:x:0:0:root:/root:/bin/sh\n{user}nobody:x:65534:65534::/:/bin/false\n"
            files["group"] = "root:x:0:\nnogroup:x:65534:\n"
            files["nsswitch.conf"] = "passwd: files\ngroup: files\nhosts: files dns\n"
        for name, content in files.items():
            self._in_layer(f"/etc/{name}").write_text(content)
        installed = installed_tools(blueprint.view)
        for name, tool in TOOLS.items():
            if name in blueprint.real_tools:
                self._link_real_tool(name)
                continue
            for folder in tool.folders if overlay or blueprint.image.rootfs else ("/usr/bin",):
                if name in installed:
                    self._in_layer(f"{folder}/{name}").symlink_to(f"{PRIVATE}/tool")
            if name not in installed and tool.installed and overlay and os.path.lexists(f"/usr/bin/{name}"):
                os.mknod(self._in_layer(f"/usr/bin/{name}"), stat.S_IFCHR, 0)  # a whiteout hides the host's own
        root = blueprint.image.rootfs or Path("/")
        for folder in {self._resolved(folder) for folder in _LIBRARY_FOLDERS} if blueprint.view.has_driver else ():
            for name in (
                (NVML, NVML.removesuffix(".1")) if (root / folder.lstrip("/")).is_dir() or folder == "/usr/lib" else ()
            ):
                self._in_layer(f"{folder}/{name}").symlink_to(f"{PRIVATE}/{NVML}")
        # Without root the host's folders are not ours, even in an overlay, unless the layer has them too.
        for path in (
            "/usr/bin",
            "/usr/local/bin",
            blueprint.workdir,
            *(posixpath.dirname(m.target) for m in blueprint.mounts),
        ):
            if self._resolved(path).startswith("/usr/"):
                self._in_layer(f"{path}/.")

    def _link_real_tool(self, name: str) -> None:
        """Manifests name the usual paths, which an environment's programs lack."""
        image, usual = self._blueprint.image, f"{TOOLS[name].folders[0]}/{name}"
        if not image.rootfs and image.programs.get(name, usual) != usual:
            self._in_layer(usual).symlink_to(image.programs[name])

    def _outranked(self) -> Iterator[object]:
        """An image's own ssh could come first on the PATH, where only the built-in one can work."""
        for name, path in self._blueprint.image.programs.items():
            if name not in self._blueprint.real_tools and posixpath.dirname(path) not in TOOLS[name].folders:
                yield from ("--ro-bind", native.TOOL, self._resolved(path))

    def _image_root(self, rootfs: Path) -> list[object]:
        return ["--overlay-src", rootfs, "--overlay-src", self._layer, "--tmp-overlay", "/"]

    def _host_root(self, overlay: bool) -> Iterator[object]:
        self._exposed.append(Path("/usr"))
        if overlay:
            yield from ("--overlay-src", "/usr", "--overlay-src", self._layer / "usr", "--tmp-overlay", "/usr")
        else:
            yield from ("--ro-bind", "/usr", "/usr", "--ro-bind", self._layer / "usr/bin", "/usr/local/sbin")
        for name in _LINKS_INTO_USR:
            if os.path.islink(path := f"/{name}"):
                yield from ("--symlink", os.readlink(path), path)
            else:
                yield from ("--ro-bind-try", path, path)
        for file in (self._layer / "etc").iterdir():
            yield from ("--perms", "0644", "--file", self._keep(os.open(file, os.O_RDONLY)), f"/etc/{file.name}")
        for name in (*_HOST_ETC, *(path.name for path in Path("/etc").glob("python3*"))):
            yield from ("--ro-bind-try", f"/etc/{name}", f"/etc/{name}")
        for folder in _NCCL_TESTS_FOLDERS:
            yield from ("--symlink", "/usr/local/bin" if overlay else "/usr/local/sbin", folder)
        yield from ("--dir", "/run", "--dir", "/var/log", "--dir", "/var/run", "--perms", "1777", "--dir", "/var/tmp")

    def _python(self) -> Iterator[object]:
        """An environment and its interpreter sit at their own paths, which scripts and links name."""
        image = self._blueprint.image
        if image.rootfs:
            return
        system = Path("/usr/bin/python3")
        default = system if system.exists() else Path(sys.executable).resolve()
        interpreter = image.python / "bin/python" if image.python else default
        prefixes = {interpreter.parent.parent, interpreter.resolve().parent.parent}
        if interpreter.is_symlink():
            prefixes.add((interpreter.parent / interpreter.readlink()).parent.parent)
        for prefix in sorted(prefixes):
            if not prefix.is_relative_to("/usr") and prefix != Path("/"):
                self._exposed.append(prefix)
                yield from ("--ro-bind", prefix, prefix)
        for name in ("python", "python3"):
            if not image.python and not os.path.exists(f"/usr/bin/{name}"):
                self._in_layer(f"/usr/bin/{name}").symlink_to(default)

    def _masks(self, secrets: Sequence[Path]) -> Iterator[object]:
        """The home folder or the cluster's keys may lie inside something that is exposed."""
        for secret in secrets:
            if secret.is_dir() and any(secret.is_relative_to(folder) for folder in self._exposed):
                yield from ("--tmpfs", secret)
                for folder in self._exposed:
                    if secret in folder.parents:
                        yield from ("--ro-bind", folder, folder)

    def _kernel(self, shared: Path) -> Iterator[object]:
        view = self._blueprint.view
        yield from ("--proc", self._resolved("/proc"), "--dev", self._resolved("/dev"))
        yield from ("--size", DEFAULT_SHM_BYTES, "--perms", "1777", "--tmpfs", "/dev/shm")
        yield from ("--ro-bind-try", "/sys/devices/system/cpu", self._resolved("/sys/devices/system/cpu"))
        for interface in ("lo", "eth0"):  # UCX lists these
            yield from ("--dir", self._resolved(f"/sys/class/net/{interface}"))
        # Links to /dev/null pass `test -c` and open; real device numbers would need privilege.
        for node in view.device_nodes():
            yield from ("--symlink", "/dev/null", f"/dev/{node}")
        if view.channels:
            yield from ("--ro-bind", _channel_folder(shared, view.channels), "/dev/nvidia-caps-imex-channels")

    def _volumes(self) -> Iterator[object]:
        mounted: dict[Path, int] = {}
        for mount in sorted(self._blueprint.mounts, key=lambda mount: len(Path(self._resolved(mount.target)).parts)):
            target = Path(self._resolved(mount.target))
            fd = self._keep(open_inside(mount.root, mount.subpath, mount.create))
            if outer := next((parent for parent in target.parents if parent in mounted), None):
                # The mount point lies in another volume, where a pod may have left a link to the host.
                kind: Literal["folder", "file"] = "folder" if stat.S_ISDIR(os.fstat(fd).st_mode) else "file"
                volume = Path(f"/proc/self/fd/{mounted[outer]}")
                os.close(open_inside(volume, str(target.relative_to(outer)), kind, follow=False))
            mounted[target] = fd
            yield from ("--ro-bind-fd" if mount.read_only else "--bind-fd", fd, target)

    def _keep(self, fd: int) -> int:
        self._cleanup.callback(os.close, fd)
        self.fds.append(fd)
        return fd


def home_of(uid: int) -> str:
    return "/root" if uid == 0 else "/home/user"


def _channel_folder(shared: Path, count: int) -> Path:
    folder = shared / f"channels-{count}"
    if not folder.exists():
        folder.mkdir()
        for channel in range(count):
            (folder / f"channel{channel}").symlink_to("/dev/null")
    return folder
