"""A real redis-server on a free loopback port, and a relay that can slow or cut the way to it."""

import os
import shutil
import socket
import subprocess
import tempfile
import threading
import time
from contextlib import suppress

import redis

# Set it to valkey-server, to run the same tests on that.
SERVER = shutil.which(os.environ.get("CUEPOOL_REDIS_SERVER", "redis-server"))
MISSING = "redis-server is not installed (on Debian: apt-get install redis-server)"


def reserve_port():
    """A socket that keeps its port from being handed out, while a server may still listen on it."""
    reserved = socket.socket()
    reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reserved.bind(("127.0.0.1", 0))
    return reserved


class Redis:
    def __init__(self, *options, password=None):
        self._reserved = reserve_port()
        self.port = self._reserved.getsockname()[1]
        self.url = f"redis://127.0.0.1:{self.port}"
        self._options = [*options, *(["--requirepass", password] if password else [])]
        self._folder = tempfile.TemporaryDirectory()
        self.socket = f"{self._folder.name}/socket"
        self.client = redis.Redis("127.0.0.1", self.port, password=password, retry=None)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()
        self.client.close()
        self._reserved.close()
        self._folder.cleanup()

    def start(self):
        where = ["--bind", "127.0.0.1", "--port", str(self.port), "--unixsocket", self.socket]
        command = [SERVER, *where, "--save", "", "--dir", self._folder.name, *self._options]
        self.process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        while self.process.poll() is None:
            with suppress(redis.ConnectionError):
                return self.client.ping()
            time.sleep(0.01)
        raise RuntimeError("redis-server did not start")

    def kill(self):
        self.process.kill()
        self.process.wait()

    def scripts_run(self):
        return self.client.info("commandstats").get("cmdstat_evalsha", {"calls": 0})["calls"]


class Relay:
    """Passes bytes on to a local port, `delay` seconds late each way."""

    def __init__(self, port):
        self.delay = 0.0
        self.loses_replies = False
        self.port = port  # for new connections
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"redis://127.0.0.1:{self._listener.getsockname()[1]}"
        self._sockets = []

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._sockets.append(self._listener)
        self.cut()

    def cut(self):
        while self._sockets:
            with self._sockets.pop() as it, suppress(OSError):
                it.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with suppress(OSError):
            while True:
                near = self._listener.accept()[0]
                far = socket.create_connection(("127.0.0.1", self.port))
                self._sockets += near, far
                for way in [(near, far, False), (far, near, True)]:
                    threading.Thread(target=self._pass_on, args=way, daemon=True).start()

    def _pass_on(self, source, sink, is_reply):
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 20):
                time.sleep(self.delay)
                if not (is_reply and self.loses_replies):
                    sink.sendall(data)
