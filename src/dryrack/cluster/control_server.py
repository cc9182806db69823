"""The supervisor's side of the control socket. Only the cluster's owner can enter the folder that holds it."""

import asyncio
import logging
import socket
import struct
from contextlib import suppress
from functools import partial

import msgspec

from dryrack.cluster.node_shell import run_on_node
from dryrack.cluster.simulation import Simulation
from dryrack.cluster.status import cluster_status
from dryrack.concurrency import Tasks, cancel, forever
from dryrack.config.cluster_file import ClusterSpec
from dryrack.errors import DryrackError, InputError, StartError, choose
from dryrack.kube.client import ApiError
from dryrack.kube.objects import Obj
from dryrack.node.streams import Streams, Terminal, new_stdin
from dryrack.sockets import FRAME, MESSAGE, RESIZE, STDERR, STDIN, STDOUT, frame

log = logging.getLogger(__name__)


class _Caller:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer

    async def receive(self) -> tuple[int, bytes]:
        channel, size = FRAME.unpack(await self._reader.readexactly(FRAME.size))
        return channel, await self._reader.readexactly(size)

    def tell(self, **message: object) -> None:
        if not self._writer.is_closing():
            self._writer.write(frame(MESSAGE, msgspec.json.encode(message)))

    async def send(self, channel: int, data: bytes) -> None:
        if not self._writer.is_closing():
            self._writer.write(frame(channel, data))
            with suppress(ConnectionError):
                await self._writer.drain()


class ControlServer:
    def __init__(self, simulation: Simulation) -> None:
        self._simulation = simulation
        self._converging = asyncio.Lock()
        self._verbs = {
            "converge": self._converge,
            "status": self._status,
            "exec": self._exec,
            "fault-add": self._add_fault,
            "fault-list": self._list_faults,
            "fault-clear": self._clear_faults,
        }

    async def serve(self, listener: socket.socket) -> None:
        calls = Tasks()

        def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            calls.spawn(self._answer(_Caller(reader, writer))).add_done_callback(lambda _: writer.close())

        server = await asyncio.start_unix_server(accept, sock=listener)
        try:
            await forever()
        finally:
            server.close()
            await calls.close()

    async def _answer(self, caller: _Caller) -> None:
        try:
            request = msgspec.json.decode((await caller.receive())[1])
            caller.tell(result=await self._verbs[request["verb"]](request, caller))
        except (asyncio.IncompleteReadError, ConnectionError):
            pass
        except msgspec.DecodeError as error:
            caller.tell(error=f"a value is not a usable number or text: {error}", kind=InputError.__name__)
        except DryrackError as error:
            caller.tell(
                error=str(error),
                kind=next(kind.__name__ for kind in type(error).__mro__ if kind.__module__ == DryrackError.__module__),
            )
        except ApiError as error:
            caller.tell(error=f"the API server answered: {error}", kind=StartError.__name__)

    async def _converge(self, request: Obj, caller: _Caller) -> Obj:
        async with self._converging:
            await self._simulation.converge(
                msgspec.convert(request["spec"], ClusterSpec), lambda text: caller.tell(progress=text)
            )
        return await cluster_status(self._simulation)

    async def _status(self, request: Obj, caller: _Caller) -> Obj:
        return await cluster_status(self._simulation)

    async def _add_fault(self, request: Obj, caller: _Caller) -> Obj:
        fault = await self._simulation.faults.add(
            {key: value for key, value in request["spec"].items() if value is not None}
        )
        await self._simulation.wait_until_settled(fault["nodes"])
        return fault

    async def _list_faults(self, request: Obj, caller: _Caller) -> list[Obj]:
        return self._simulation.faults.summaries()

    async def _clear_faults(self, request: Obj, caller: _Caller) -> list[Obj]:
        cleared = await self._simulation.faults.clear(
            request["names"], request["node"], only_ours=bool(self._simulation.ground.attachment_id)
        )
        await self._simulation.wait_until_settled({node for fault in cleared for node in fault["nodes"]})
        return cleared

    async def _exec(self, request: Obj, caller: _Caller) -> int:
        name = choose("node", request["node"], self._simulation.roster.plans)
        if not (node := self._simulation.kubelet.nodes.get(name)):
            raise InputError(f"the node {name} is down")
        stdin, terminal = new_stdin(), Terminal() if request["terminal"] else None

        async def listen() -> None:
            with suppress(asyncio.IncompleteReadError, ConnectionError):
                while True:
                    channel, data = await caller.receive()
                    if channel == STDIN:
                        await stdin.put(data)
                    elif channel == RESIZE and terminal:
                        terminal.resize(*struct.unpack("=HH", data))

        streams = Streams(partial(caller.send, STDOUT), partial(caller.send, STDERR), stdin, terminal)
        running, listening = (
            node.tasks.spawn(run_on_node(node, request["argv"], streams)),
            asyncio.ensure_future(listen()),
        )
        try:
            await asyncio.wait((running, listening), return_when=asyncio.FIRST_COMPLETED)
        finally:
            await cancel(running, listening)
        if running.cancelled():
            raise DryrackError(f"the node {name} went down")
        return running.result()
