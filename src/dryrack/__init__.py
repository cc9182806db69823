"""A dry run for GPU clusters on Kubernetes."""

# `dryrack kubectl` passes through here, so nothing is imported until it is asked for.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from dryrack.api import Cluster
    from dryrack.errors import DryrackError, InputError, NoClusterError, StartError

__all__ = ["Cluster", "DryrackError", "InputError", "NoClusterError", "StartError"]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'dryrack' has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module("dryrack.api" if name == "Cluster" else "dryrack.errors"), name)
