"""Real programs that the tests run against, from conda-forge. `python tests/peers.py NAME...` fetches them."""

import shutil
import sys
from pathlib import Path

from dryrack.cluster.conda import install_packages
from dryrack.cluster.progress import Progress

FOLDER = Path(sys.prefix, "peers")
PINS = {
    "mpi": {"python": "3.11.9", "openmpi": "5.0.8", "mpi4py": "4.1.1", "openssh": "9.9p1"},
}


def prefix_of(name):
    """Their paths are built into them, so they stay where they were installed."""
    return FOLDER / "-".join((name, *PINS[name].values())) / "prefix"


def fetch(name):
    folder = prefix_of(name).parent
    if not (folder / "done").exists():
        shutil.rmtree(folder, ignore_errors=True)
        install_packages(PINS[name], folder, Progress())
        for scratch in ("index", "packages"):
            shutil.rmtree(folder / scratch)
        (folder / "done").touch()


if __name__ == "__main__":
    for wanted in sys.argv[1:]:
        fetch(wanted)
