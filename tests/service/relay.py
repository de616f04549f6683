"""A network path to a test's own server, which the test can cut."""

import socket
import threading
from contextlib import suppress


class Relay:
    """Passes TCP on to a loopback port. While it is cut, connections stay open and nothing gets through."""

    def __init__(self, port):
        self._target, self._is_whole = port, threading.Event()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.mend()
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        self._is_whole.clear()

    def mend(self):
        self._is_whole.set()

    def close(self):
        self.mend()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                near = self._listener.accept()[0]
                far = socket.create_connection(("127.0.0.1", self._target))
                for source, sink in ((near, far), (far, near)):
                    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._pass_on, args=[source, sink], daemon=True).start()

    def _pass_on(self, source, sink):
        with source:
            with suppress(OSError):
                while data := source.recv(1 << 16):
                    self._is_whole.wait()
                    sink.sendall(data)
            self._is_whole.wait()
            with suppress(OSError):
                sink.shutdown(socket.SHUT_RDWR)
