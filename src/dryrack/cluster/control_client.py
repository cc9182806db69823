"""The caller's side of the supervisor's control socket."""

import json
from collections.abc import Callable
from contextlib import suppress
from threading import Lock
from typing import Any, Self

from dryrack import errors
from dryrack.cluster.folders import ClusterFolder
from dryrack.cluster.progress import Progress
from dryrack.sockets import FRAME, MESSAGE, connect_to, frame


class SupervisorGone(errors.NoClusterError):
    pass


class Call:
    def __init__(self, folder: ClusterFolder, verb: str, **arguments: object) -> None:
        self._folder, self._sending = folder, Lock()
        try:
            self._socket = connect_to(folder.control_socket)
        except OSError:
            raise SupervisorGone(str(folder.not_running())) from None
        self.send(MESSAGE, json.dumps({"verb": verb, **arguments}).encode())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._socket.close()

    def send(self, channel: int, data: bytes) -> bool:
        with self._sending, suppress(OSError):
            self._socket.sendall(frame(channel, data))
            return True
        return False

    def result(self, progress: Progress | None = None, output: Callable[[int, bytes], object] | None = None) -> Any:
        with suppress(ConnectionResetError), self._socket.makefile("rb") as replies:
            while len(header := replies.read(FRAME.size)) == FRAME.size:
                channel, size = FRAME.unpack(header)
                data = replies.read(size)
                message = json.loads(data) if channel == MESSAGE else {}
                if "result" in message:
                    return message["result"]
                if "error" in message:
                    raise getattr(errors, message["kind"])(message["error"])
                if progress and message:
                    progress.step(message["progress"])
                elif output:
                    output(channel, data)
        raise SupervisorGone(f"the cluster {self._folder.name!r} stopped answering; see {self._folder.logs}")


def ask(folder: ClusterFolder, verb: str, progress: Progress | None = None, **arguments: object) -> Any:
    with Call(folder, verb, **arguments) as call:
        return call.result(progress)
