"""The built-in `ssh` and `sshd`, which need no process, no key and no network between them."""

import getopt

from dryrack.concurrency import forever
from dryrack.driver.process import Exit, Process

_FLAGS = "46AaCfGgKkMNnqsTtVvXxYyB:b:c:D:E:e:F:I:i:J:L:l:m:O:o:P:p:Q:R:S:W:w:"
_FAILED = 255


def unresolved(host: str) -> str:
    return f"ssh: Could not resolve hostname {host}: Name or service not known"


async def ssh(process: Process) -> int:
    """It passes on no standard input."""
    try:
        destination, *rest = getopt.getopt(list(process.argv[1:]), _FLAGS)[1]
        program, *arguments = getopt.getopt(rest, _FLAGS)[1]
    except (getopt.GetoptError, ValueError):
        raise Exit(_FAILED, "usage: ssh [options] destination command (simulated by dryrack)") from None
    name = destination.rpartition("@")[2]
    if not (host := await process.surroundings.reach(name)):
        raise Exit(_FAILED, unresolved(name))
    code = await host.execute(["sh", "-c", " ".join([program, *arguments])], {}, process.stdout, process.stderr)
    if not host.is_running:
        raise Exit(_FAILED, f"Connection to {name} closed by remote host.")
    return code


async def sshd(process: Process) -> int:
    process.surroundings.accept_logins(True)
    if not any(word.startswith("-") and "D" in word for word in process.argv[1:]):
        return 0  # it went into the background
    try:
        await process.complain("Server listening on 0.0.0.0 port 22.")
        await forever()
    finally:
        process.surroundings.accept_logins(False)
    return 0
