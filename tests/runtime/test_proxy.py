"""A centre behind an HTTP proxy. Only the proxy knows the server's name, as in many hospitals."""

import select
import socket
import socketserver
import threading
from contextlib import suppress

import pytest

from fedmed.runtime.address import free_loopback_address, parse_address
from fedmed.runtime.link import open_federation
from fedmed.runtime.provision import set_address
from support.federation import ask, eventually, make_federation, running


class Tunnel(socketserver.StreamRequestHandler):
    def handle(self):
        self.server.asked.append(self.rfile.readline().split()[1].decode())
        while self.rfile.readline().strip():
            pass
        if not self.server.allows:
            self.wfile.write(b"HTTP/1.1 403 Forbidden\r\n\r\n")
            return
        with suppress(OSError), socket.create_connection(self.server.target) as upstream:
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            other = {self.connection: upstream, upstream: self.connection}
            while block := (source := select.select(list(other), [], [])[0][0]).recv(1 << 16):
                other[source].sendall(block)


@pytest.fixture
def proxy(monkeypatch):
    for name in ("https_proxy", "HTTPS_PROXY", "no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as server:
        server.daemon_threads, server.allows, server.asked = True, False, []
        server.target = parse_address(free_loopback_address())
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_a_centre_connects_once_its_proxy_allows_it(tmp_path, proxy, monkeypatch):
    server, kit = make_federation(tmp_path, address="study.invalid:443")
    monkeypatch.setenv("HTTPS_PROXY", f"http://user:secret@127.0.0.1:{proxy.server_address[1]}")
    with open_federation(server, listen=str(proxy.target)) as federation:
        with running(kit) as center:
            eventually(lambda: len(proxy.asked) >= 3)
            (notice,) = center.notices
            assert "The proxy 127.0.0.1" in notice and "answers 403" in notice and "secret" not in notice
            proxy.allows = True
            eventually(federation.online)
            assert ask(federation, "A", data=[5]).content["arrays"]["data"].numpy() == [250]
        assert set(proxy.asked) == {"study.invalid:443"}

        set_address(kit, "other.invalid:443")
        with running(kit) as center:
            assert "is for another address" in str(center.ended())


def test_a_proxy_that_is_down_is_named(tmp_path, proxy, monkeypatch):
    _, kit = make_federation(tmp_path, address="study.invalid:443")
    monkeypatch.setenv("https_proxy", str(proxy.target))
    with running(kit) as center:
        assert center.heard(f"Cannot reach the proxy {proxy.target}")
