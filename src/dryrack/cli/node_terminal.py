"""Connects this terminal, or these pipes, to a command on a simulated node."""

import os
import signal
import struct
import sys
import termios
import threading
import tty
from collections.abc import Sequence
from contextlib import ExitStack, suppress

from dryrack.cluster.control_client import Call
from dryrack.cluster.folders import ClusterFolder
from dryrack.sockets import RESIZE, STDIN, STDOUT


def run_on_node(folder: ClusterFolder, node: str, command: Sequence[str]) -> int:
    interactive = os.isatty(0) and os.isatty(1) and os.tcgetpgrp(0) == os.getpgrp()
    with Call(folder, "exec", node=node, argv=command, terminal=interactive) as call, ExitStack() as restore:
        if interactive:
            restore.callback(termios.tcsetattr, 0, termios.TCSADRAIN, termios.tcgetattr(0))
            tty.setraw(0)
            signal.signal(signal.SIGWINCH, lambda *_: threading.Thread(target=_send_size, args=[call]).start())
            _send_size(call)
        threading.Thread(target=_send_input, args=[call], daemon=True).start()
        code: int = call.result(output=_show)
    return code


def _send_size(call: Call) -> None:
    call.send(RESIZE, struct.pack("=HH", *os.get_terminal_size(1)))


def _send_input(call: Call) -> None:
    with suppress(OSError):
        while (data := os.read(0, 65536)) and call.send(STDIN, data):
            pass
    call.send(STDIN, b"")


def _show(channel: int, data: bytes) -> None:
    stream = (sys.stdout if channel == STDOUT else sys.stderr).buffer
    stream.write(data)
    stream.flush()
