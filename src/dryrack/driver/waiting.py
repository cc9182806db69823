"""Programs that only wait, and so need no process."""

import asyncio
import math

from dryrack.concurrency import forever
from dryrack.driver.process import Exit, Process

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_PRACTICALLY_FOREVER = 1e9


async def sleep(process: Process) -> int:
    operands = [argument for argument in process.argv[1:] if argument != "--"]
    if not operands:
        raise Exit(1, "sleep: missing operand")
    seconds = sum(map(_seconds, operands))
    await (asyncio.sleep(seconds) if seconds < _PRACTICALLY_FOREVER else forever())
    return 0


async def pause(process: Process) -> int:
    await forever()
    return 0


def _seconds(operand: str) -> float:
    number, unit = (operand[:-1], _UNITS[operand[-1]]) if operand[-1:] in _UNITS else (operand, 1)
    try:
        seconds = float(number) * unit
    except ValueError:
        seconds = math.nan
    if not seconds >= 0:
        raise Exit(1, f"sleep: invalid time interval '{operand}'")
    return seconds
