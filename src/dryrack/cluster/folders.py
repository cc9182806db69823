"""Where a cluster's state and the downloads live. `dryrack kubectl` imports this, so it stays light."""

import fcntl
import os
import re
from pathlib import Path

from dryrack.errors import InputError, NoClusterError

DEFAULT_NAME = "default"


def home_folder() -> Path:
    return _folder("DRYRACK_HOME", "user_state_dir")


def cache_folder() -> Path:
    return _folder("DRYRACK_CACHE", "user_cache_dir")


def _folder(variable: str, default: str) -> Path:
    if not (given := os.environ.get(variable)):
        import platformdirs

        given = getattr(platformdirs, default)("dryrack")
    return Path(given).expanduser().absolute()


class ClusterFolder:
    def __init__(self, name: str | None = None, home: Path | None = None) -> None:
        self.name = (name or os.environ.get("DRYRACK_NAME") or DEFAULT_NAME).lower()
        if not re.fullmatch(r"[a-z0-9][-a-z0-9_.]{0,62}", self.name):
            raise InputError(f"{self.name!r} cannot name a cluster: use up to 63 letters, digits, dots and dashes")
        self.home = home or home_folder()
        self.path = self.home / "clusters" / self.name
        self.state = self.path / "state.json"
        self.kubeconfig = self.path / "kubeconfig"
        self.kubectl = self.path / "bin/kubectl"
        self.pki = self.path / "pki"
        self.logs = self.path / "logs"
        self.failure = self.logs / "failure.txt"
        self.control_socket = self.path / "control.sock"
        # Held by the supervisor and all its children, so it is free only when every one of them is gone.
        self.running_lock = self.path / "running.lock"
        # Held by `up` and `down`. It is outside the folder, which `down` removes.
        self.command_lock = self.home / "locks" / self.name

    @property
    def is_running(self) -> bool:
        try:
            with self.running_lock.open("rb") as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except (FileNotFoundError, NotADirectoryError):
            pass
        return False

    def require_running(self) -> None:
        if not self.is_running:
            raise self.not_running()

    def not_running(self) -> NoClusterError:
        command = "dryrack up" + (f" --name {self.name}" if self.name != DEFAULT_NAME else "")
        if self.state.exists():
            return NoClusterError(f"the cluster {self.name!r} has stopped; `{command}` resumes it")
        return NoClusterError(f"there is no cluster named {self.name!r}; `{command}` starts one")

    def environment(self) -> dict[str, str]:
        """What points kubectl and dryrack at this cluster, and keeps kubectl out of ~/.kube."""
        return {
            "KUBECONFIG": str(self.kubeconfig),
            "KUBECACHEDIR": str(self.path / "kubectl-cache"),
            "DRYRACK_NAME": self.name,
            "DRYRACK_HOME": str(self.home),
            "PATH": f"{self.kubectl.parent}{os.pathsep}{os.environ.get('PATH', os.defpath)}",
        }
