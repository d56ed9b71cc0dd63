"""A TCP relay on loopback, which simulates a server that refuses connections or hangs."""

import socket
import threading
from contextlib import contextmanager, suppress


class Relay:
    def __init__(self, server_port):
        self._server_address = ("127.0.0.1", server_port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._sockets = []
        self._is_refusing = False
        self._can_forward = threading.Event()
        self._can_forward.set()
        threading.Thread(target=self._accept_connections, daemon=True).start()

    @contextmanager
    def refuse_connections(self):
        self._is_refusing = True
        _shut_down_sockets(*self._sockets)
        try:
            yield
        finally:
            self._is_refusing = False

    @contextmanager
    def pause_traffic(self):
        self._can_forward.clear()
        try:
            yield
        finally:
            self._can_forward.set()

    def close(self):
        _shut_down_sockets(self._listener, *self._sockets)
        for sock in (self._listener, *self._sockets):
            sock.close()

    def _accept_connections(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                if self._is_refusing:
                    client.close()
                    continue
                server = socket.create_connection(self._server_address)
                self._sockets += [client, server]
                for source, target in ((client, server), (server, client)):
                    target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(
                        target=self._forward_data, args=(source, target), daemon=True
                    ).start()

    def _forward_data(self, source, target):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                self._can_forward.wait()
                target.sendall(data)
        _shut_down_sockets(source, target)


def _shut_down_sockets(*sockets):
    for sock in sockets:
        with suppress(OSError):
            sock.shutdown(socket.SHUT_RDWR)
