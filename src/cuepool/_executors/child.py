"""The program of a worker process."""

from __future__ import annotations

import os
import signal
import socket
import struct
import sys
import threading
from contextlib import suppress

from .sealed import answer

HEADER = struct.Struct("!Q")  # the length of the message that follows


def framed(message: bytes) -> bytes:
    return HEADER.pack(len(message)) + message


def serve(line: socket.socket, lifeline: socket.socket) -> None:
    """Answer one request after another, until the parent hangs up."""
    # A terminal sends Ctrl-C to the whole process group. What it means is the parent's decision.
    signal.signal(signal.SIGINT, lambda *_: None)
    _die_with_parent(lifeline)
    with lifeline, line, line.makefile("rb") as requests, suppress(ConnectionError):
        line.sendall(framed(b""))
        while header := requests.read(HEADER.size):
            reply = answer(requests.read(*HEADER.unpack(header)))
            # A later call may get this process killed, with whatever is in its buffers.
            for output in (sys.stdout, sys.stderr):
                with suppress(AttributeError, OSError, ValueError):
                    output.flush()
            line.sendall(framed(reply))
            del reply


def _die_with_parent(lifeline: socket.socket) -> None:
    """Nothing is ever sent on `lifeline`. It closes when the parent ends, however that happens."""
    if sys.platform == "linux":
        import fcntl

        # The kernel then sends SIGIO, which ends even a call that is stuck in C with the GIL.
        signal.signal(signal.SIGIO, signal.SIG_DFL)
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    else:
        threading.Thread(target=_exit_at_end_of, args=(lifeline,), daemon=True).start()


def _exit_at_end_of(lifeline: socket.socket) -> None:
    with suppress(OSError):
        lifeline.recv(1)
    os._exit(1)
