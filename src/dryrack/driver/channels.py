"""`ls` of the IMEX channels, which is how people and checks look at them, and so must work with no sandbox."""

from collections.abc import Sequence

from dryrack.driver.process import Exit, Process

CHANNELS = "/dev/nvidia-caps-imex-channels"


def is_listing(argv: Sequence[str]) -> bool:
    return list(argv[1:]) == [CHANNELS]


async def ls(process: Process) -> int:
    if not (count := process.surroundings.view().channels):
        raise Exit(2, f"ls: cannot access '{CHANNELS}': No such file or directory")
    await process.print(*sorted(f"channel{number}" for number in range(count)))
    return 0
