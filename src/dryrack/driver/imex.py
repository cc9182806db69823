"""A node's IMEX daemon, as its control tool sees it."""

from typing import NamedTuple, Protocol


class Peer(NamedTuple):
    """One line of `nodes.cfg`."""

    name: str
    address: str | None  # None while no daemon has that name
    ready: bool
    links: frozenset[str] | None = None  # the peers that it is connected to; None for all that are ready


class ImexDaemon(Protocol):
    @property
    def ready(self) -> bool: ...

    @property
    def address(self) -> str: ...

    def peers(self) -> list[Peer]: ...

    def kill(self) -> None:
        """End the IMEX process; its watchdog starts it again."""
