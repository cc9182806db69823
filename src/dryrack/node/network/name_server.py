"""Cluster DNS. No name outside the cluster exists."""

import asyncio
import socket
from contextlib import closing, suppress
from functools import partial

import dns.exception
import dns.flags
import dns.message
import dns.rcode
import dns.rrset

from dryrack.concurrency import Tasks, readable
from dryrack.node.addresses import NAME_SERVER
from dryrack.node.network.directory import Directory
from dryrack.node.network.relay import serve
from dryrack.node.network.router_client import RouterClient

_PORT, _TTL, _LONGEST_CHAIN = 53, 5, 8


async def start_name_server(router: RouterClient, directory: Directory, tasks: Tasks) -> None:
    datagrams = await router.open_socket(socket.SOCK_DGRAM)
    datagrams.bind((NAME_SERVER, _PORT))
    tasks.spawn(_serve_datagrams(datagrams, directory))
    tasks.spawn(serve(await router.open_socket(), NAME_SERVER, _PORT, partial(_serve_stream, directory), tasks))


def answer(directory: Directory, wire: bytes, *, is_datagram: bool) -> bytes:
    query = dns.message.from_wire(wire)
    response = dns.message.make_response(query, recursion_available=True)
    response.flags |= dns.flags.AA
    for question in query.question[:1]:
        name, wanted = question.name.to_text(), question.rdtype.name
        for _ in range(_LONGEST_CHAIN):
            if (records := directory.records(name)) is None:
                response.set_rcode(dns.rcode.NOERROR if response.answer else dns.rcode.NXDOMAIN)
            if found := [record for record in records or () if record.type in (wanted, "CNAME")]:
                response.answer.append(
                    dns.rrset.from_text(name, _TTL, "IN", found[0].type, *(one.data for one in found))
                )
            if not found or found[0].type == wanted:
                break
            name = found[0].data
    return response.to_wire(max_size=max(512, query.payload) if is_datagram else 65535, prefer_truncation=True)


async def _serve_datagrams(server: socket.socket, directory: Directory) -> None:
    with server:
        while True:
            await readable(server.fileno())
            with suppress(OSError, dns.exception.DNSException):
                wire, asker = server.recvfrom(4096)
                server.sendto(answer(directory, wire, is_datagram=True), asker)


async def _serve_stream(directory: Directory, connection: socket.socket) -> None:
    reader, writer = await asyncio.open_connection(sock=connection)
    with closing(writer), suppress(OSError, asyncio.IncompleteReadError, dns.exception.DNSException):
        while True:
            wire = await reader.readexactly(int.from_bytes(await reader.readexactly(2)))
            reply = answer(directory, wire, is_datagram=False)
            writer.write(len(reply).to_bytes(2) + reply)
            await writer.drain()
