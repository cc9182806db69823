"""The real API server, reached through a proxy and through a gateway that is overloaded."""

import select
import socket
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import yaml
from harness import cli, container, pod


@contextmanager
def serving(handler):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def diagnose_through(lab, path, cluster):
    lab.start(pod("p", container("sleep", "infinity")))
    config = yaml.safe_load(lab.cluster.kubeconfig.read_text())
    config["clusters"][0]["cluster"] |= cluster
    path.write_text(yaml.safe_dump(config))
    run = cli("diagnose", "pod", "p", "-n", lab.namespace, "--kubeconfig", path)
    assert run.returncode == 0 and "it is Running" in run.stdout, run.stderr


def test_a_client_certificate_through_a_proxy(lab, tmp_path):
    tunnels = []

    class Proxy(BaseHTTPRequestHandler):
        def do_CONNECT(self):
            tunnels.append(self.path)
            with socket.create_connection(("127.0.0.1", int(lab.address.rpartition(":")[2]))) as server:
                self.send_response(200)
                self.end_headers()
                other = {server: self.connection, self.connection: server}
                while data := (source := select.select(list(other), [], [])[0][0]).recv(65536):
                    other[source].sendall(data)

    with serving(Proxy) as url:
        diagnose_through(lab, tmp_path / "config", {"proxy-url": url})
    assert set(tunnels) == {lab.address}


def test_429_and_5xx_are_retried(lab, tmp_path):
    refusals = [429, 500, 503]

    class Gateway(BaseHTTPRequestHandler):
        def do_GET(self):
            if refusals:
                self.send_error(refusals.pop())
                return
            body = lab.request("GET", self.path, text=True)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(body.encode())

    with serving(Gateway) as url:
        diagnose_through(lab, tmp_path / "config", {"server": url})
    assert not refusals
