"""Probes and lifecycle hooks."""

import asyncio
import signal
from collections.abc import AsyncIterator, Sequence

from dryrack.kube.objects import Obj
from dryrack.node.instance import Instance
from dryrack.node.streams import Capture, StartFailure, Streams

NETWORK_ACTIONS = ("httpGet", "tcpSocket", "grpc")


async def run_action(instance: Instance, action: Obj, timeout: float | None = None) -> str | None:
    """Why a probe or hook failed; None if it succeeded."""
    if "sleep" in action:
        await asyncio.sleep(action["sleep"]["seconds"])
    return await _run(instance, action["exec"].get("command", ()), timeout) if "exec" in action else None


async def _run(instance: Instance, argv: Sequence[str], timeout: float | None) -> str | None:
    output = Capture()
    try:
        command = await instance.start(argv, Streams(output, output))
    except StartFailure as failure:
        return str(failure)
    try:
        code = await asyncio.wait_for(command.wait(), timeout)
    except TimeoutError:
        return f'command timed out: "{" ".join(argv)}" timed out after {timeout:g}s'
    finally:
        command.signal(signal.SIGKILL)
    return (str(output).strip() or f"exit code {code}") if code else None


async def probe_results(instance: Instance, probe: Obj, delay: float) -> AsyncIterator[tuple[str | None, bool]]:
    """Each attempt's failure, if any, and whether that outcome has now been seen often enough to count."""
    await asyncio.sleep(delay)
    streak, failed_before = 0, None
    while True:
        failure = await run_action(instance, probe, probe["timeoutSeconds"])
        streak, failed_before = streak + 1 if bool(failure) == failed_before else 1, bool(failure)
        yield failure, streak >= probe["failureThreshold" if failure else "successThreshold"]
        await asyncio.sleep(probe["periodSeconds"])
