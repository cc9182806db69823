"""Following a real pod's log, through a gateway that can break the stream."""

import asyncio
import gzip

import pytest
from aiohttp import web
from harness import eventually, pod, shell

from dryrack.checks.findings import Concluded
from dryrack.checks.nccl import pace
from dryrack.checks.pod_logs import LEFT_OUT, ROTATED_AWAY, PodLog
from dryrack.kube.client import ApiError, NotFound
from dryrack.kube.objects import Key

pytestmark = pytest.mark.sandbox
LINES_A_BATCH = 8000
# Three batches of 8 MB, each when the test asks for it. The kubelet keeps less than that.
BATCHES = f"""
for batch in 0 1 2; do
  until [ -e /tmp/go$batch ]; do sleep 0.05; done
  seq -f %01000.0f $((batch * {LINES_A_BATCH})) $((batch * {LINES_A_BATCH} + {LINES_A_BATCH - 1}))
done
"""


async def until(condition):
    while not condition():
        await asyncio.sleep(0.02)


async def print_batch(lab, batch):
    await asyncio.to_thread(lab.exec, "p", "touch", f"/tmp/go{batch}")


def has_batch(log, batch):
    return log.tail().endswith(f"0{(batch + 1) * LINES_A_BATCH - 1}")


async def relay(gateway, request, most_bytes=None, is_clean=True):
    """Passes a log on as it arrives. After `most_bytes` it ends the answer, or else drops the connection."""
    async with await gateway.send_upstream(request) as answer:
        response = web.StreamResponse(status=answer.status)
        await response.prepare(request)
        sent = 0
        async for chunk in answer.content.iter_any():
            if most_bytes and sent + len(chunk) >= most_bytes:
                await response.write(chunk[: most_bytes - sent])
                if not is_clean:
                    request.transport.close()
                break
            await response.write(chunk)
            sent += len(chunk)
        return response


def test_a_log_is_whole_though_the_kubelet_has_rotated_its_start_away(lab, gateway):
    lab.start(pod("p", shell(BATCHES)))
    key = Key(lab.namespace, "p")
    gateway.handle = lambda request: relay(gateway, request)

    async def scenario(client):
        async with PodLog(client, key) as log, PodLog(client, key, most_bytes=50_000) as small:
            for batch in range(3):
                await print_batch(lab, batch)
                await until(lambda batch=batch: has_batch(log, batch) and has_batch(small, batch))
            await asyncio.to_thread(lab.ended, "p")
            await log.read_to_end()
            await small.read_to_end()
        return log, small

    log, small = gateway.run(scenario)
    everything = [f"{number:01000}" for number in range(3 * LINES_A_BATCH)]
    assert everything[0] not in lab.logs("p").splitlines()
    assert list(log.lines()) == everything and not log.has_gap
    assert gzip.decompress(log.gzipped()).decode().splitlines() == everything

    kept = list(small.lines())
    cut = kept.index(LEFT_OUT)
    assert small.has_gap and len(small.gzipped()) < 100_000
    assert cut > 0 and kept[:cut] == everything[:cut]
    assert kept[cut + 1 :] == everything[cut + 1 - len(kept) :]


def test_a_stream_that_keeps_breaking_loses_no_line_and_doubles_none(lab, gateway):
    # Equal lines share a timestamp here, one line is written over two seconds, and the last has no end.
    script = "for n in 1 2 3 4; do yes same | head -n 20; printf half; sleep 0.8; echo $n; seq 5; done; printf end"
    lab.create(pod("p", shell(script)))
    queries = []

    async def break_each_stream(request):
        queries.append(request.query)
        if request.query["follow"] == "false":
            return await relay(gateway, request)
        if len(queries) % 3 == 0:
            return web.Response(status=502)
        return await relay(gateway, request, most_bytes=410 * len(queries), is_clean=len(queries) % 2)

    async def scenario(client):
        gateway.handle = break_each_stream
        async with PodLog(client, Key(lab.namespace, "p")) as log:
            await asyncio.to_thread(lab.ended, "p")
            await until(lambda: "sinceTime" in queries[-1])
            await log.read_to_end()
        return log

    log = gateway.run(scenario)
    assert gzip.decompress(log.gzipped()).decode() == lab.logs("p") and not log.has_gap
    assert list(log.lines())[-1] == "end" and len(queries) > 3


def test_what_was_rotated_away_while_the_connection_was_down_is_marked(lab, gateway):
    lab.start(pod("p", shell(f"echo first; {BATCHES}")))

    async def down_after_the_first_line(request):
        if request.query["follow"] == "false":
            return await relay(gateway, request)
        if len(gateway.requests) > 1:
            return web.Response(status=503)
        return await relay(gateway, request, most_bytes=len("2026-01-01T00:00:00.000000000Z first\n"))

    async def scenario(client):
        gateway.handle = down_after_the_first_line
        async with PodLog(client, Key(lab.namespace, "p")) as log:
            await until(log.tail)
            for batch in range(3):
                await print_batch(lab, batch)
            await asyncio.to_thread(lab.ended, "p")
            await log.read_to_end()
        return log

    log = gateway.run(scenario)
    lines = list(log.lines())
    assert log.has_gap and lines[:2] == ["first", ROTATED_AWAY] and int(lines[-1]) == 3 * LINES_A_BATCH - 1


def test_a_log_that_cannot_be_had_is_an_error(lab, gateway):
    async def read(client):
        async with PodLog(client, Key(lab.namespace, "absent")) as log:
            await log.read_to_end()

    async def unavailable(request):
        return web.Response(status=503, text="no kubelet answers")

    with pytest.raises(NotFound):
        gateway.run(read)
    gateway.handle = unavailable
    with pytest.raises(ApiError, match="no kubelet answers"):
        gateway.run(read, retry_timeout=0.2)


async def beside_a_peer_that_has_finished(client, lab, seconds):
    """The pod `p` stands for a job that ends after so many seconds."""
    peers = pace.Pace()
    peers.note_finished(0)
    async with PodLog(client, Key(lab.namespace, "p")) as log:
        return await peers.unless_stalled(asyncio.sleep(seconds, "finished"), log)


@pytest.mark.parametrize("script", ["true", "echo one; echo two", "echo one; printf half"])
def test_a_job_that_prints_no_more_has_hung(lab, gateway, monkeypatch, script):
    monkeypatch.setattr(pace, "SHORTEST_SILENCE", 0.2)
    lab.start(pod("p", shell(f"{script}; sleep infinity")))
    gateway.handle = lambda request: relay(gateway, request)
    with pytest.raises(Concluded, match="its output stalled"):
        gateway.run(lambda client: beside_a_peer_that_has_finished(client, lab, 50))


@pytest.mark.parametrize("only_streams_fail", [True, False])
def test_a_job_whose_log_does_not_arrive_has_not_hung(lab, gateway, monkeypatch, only_streams_fail):
    monkeypatch.setattr(pace, "SHORTEST_SILENCE", 0.2)
    lab.start(pod("p", shell("while true; do echo row; sleep 0.05; done")))
    eventually(lambda: lab.logs("p"))

    async def unavailable(request):
        if only_streams_fail and "follow" not in request.query:
            return await relay(gateway, request)
        return web.Response(status=503)

    gateway.handle = unavailable
    assert gateway.run(lambda client: beside_a_peer_that_has_finished(client, lab, 1.5), retry_timeout=0) == "finished"
