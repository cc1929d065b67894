"""Lets any thread learn of Ctrl-C, which Python itself tells only to its main thread.

A signal handler writes the signal's number to a socket: Python's own handler in a Python process,
and the bootstrap's in the DuckDB CLI. No Python handler is replaced.
"""

from __future__ import annotations

import signal
import socket
import threading

_receiver, SENDER = socket.socketpair()
_receiver.setblocking(False)
SENDER.setblocking(False)


def listen() -> None:
    """Only the main thread may ask. An event loop that already listens keeps the signals."""
    if threading.current_thread() is threading.main_thread():
        owner = signal.set_wakeup_fd(SENDER.fileno(), warn_on_full_buffer=False)
        if owner not in (-1, SENDER.fileno()):
            signal.set_wakeup_fd(owner)


def pressed() -> bool:
    """Since the last time that anyone asked."""
    try:
        return signal.SIGINT in _receiver.recv(1 << 20)
    except BlockingIOError:
        return False
