"""A loopback relay that delays each request, as a distant server would, and counts them."""

import socket
import threading
import time
from contextlib import suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer
from urllib.parse import urlsplit


class Relay(ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, url: str, round_trip_seconds: float) -> None:
        super().__init__(("127.0.0.1", 0), Connection)
        self.upstream = ("127.0.0.1", urlsplit(url).port)
        self.round_trip_seconds = round_trip_seconds
        self.requests: list[float] = []
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, daemon=True).start()


class Connection(BaseRequestHandler):
    server: Relay

    def handle(self) -> None:
        with socket.create_connection(self.server.upstream) as upstream, suppress(OSError):
            for end in (upstream, self.request):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self.pass_back, args=[upstream], daemon=True).start()
            while data := self.request.recv(1 << 20):
                if data.startswith((b"GET /", b"POST /")):
                    self.server.requests.append(time.monotonic())
                    time.sleep(self.server.round_trip_seconds)
                upstream.sendall(data)

    def pass_back(self, upstream: socket.socket) -> None:
        with suppress(OSError):
            while data := upstream.recv(1 << 20):
                self.request.sendall(data)
