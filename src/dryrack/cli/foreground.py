"""Runs the user's command in our place, but lives on to clean up after it."""

import shutil
import signal
import subprocess
from collections.abc import Mapping, Sequence

from dryrack.errors import InputError


def require_program(name: str, also: Sequence[str]) -> None:
    if name not in also and not shutil.which(name):
        raise InputError(f"{name}: no such program")


def run_in_foreground(command: Sequence[str], env: Mapping[str, str]) -> int:
    """The exit code as a shell reports it."""
    try:
        child = subprocess.Popen(command, env=env)
    except OSError as error:
        raise InputError(f"cannot run {command[0]}: {error.strerror}") from None
    signal.signal(signal.SIGINT, lambda *_: None)  # the terminal sends it to the child too
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _: child.send_signal(received))
    code = child.wait()
    return code if code >= 0 else 128 - code
