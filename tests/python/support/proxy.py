"""A TCP proxy on loopback that can swallow what it carries, and cut its connections."""

import contextlib
import socket
import threading


class Proxy:
    def __init__(self, target_port=None):
        self.target_port = target_port
        self.swallowed_direction = None
        self.swallowed_bytes = 0
        self.accepted = 0
        self._connections = []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"tcp://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut()

    def cut(self):
        connections, self._connections = self._connections, []
        for end in connections:
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
        self.swallowed_direction = None

    def _accept(self):
        while True:
            try:
                worker, _ = self._listener.accept()
            except OSError:
                return
            self.accepted += 1
            if self.target_port is None:
                worker.close()
                continue
            chief = socket.create_connection(("127.0.0.1", self.target_port))
            self._connections += [worker, chief]
            for route in ((worker, chief, "to the chief"), (chief, worker, "to the worker")):
                threading.Thread(target=self._carry, args=route, daemon=True).start()

    def _carry(self, source, destination, direction):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                if direction == self.swallowed_direction:
                    self.swallowed_bytes += len(data)
                else:
                    destination.sendall(data)
        with contextlib.suppress(OSError):
            destination.shutdown(socket.SHUT_RDWR)
