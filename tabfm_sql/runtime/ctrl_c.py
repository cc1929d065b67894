"""Lets any thread learn of Ctrl-C, which Python itself tells only to its main thread.

A signal handler writes the signal's number to a socket: Python's own handler in a Python process,
and the bootstrap's in the DuckDB CLI. No Python handler is replaced.
"""

from __future__ import annotations

import os
import signal
import socket
import threading

from tabfm_sql.runtime.fork import after_fork


def _socket_pair() -> tuple[socket.socket, socket.socket]:
    pair = socket.socketpair()
    for end in pair:
        end.setblocking(False)
    return pair


def _stop_sharing() -> None:
    """Gives a forked child sockets of its own, or it would take Ctrl-C from its parent."""
    for old, new in zip((_receiver, SENDER), _socket_pair(), strict=True):
        with new:
            os.dup2(new.fileno(), old.fileno(), inheritable=False)


_receiver, SENDER = _socket_pair()
after_fork(_stop_sharing)


def listen() -> None:
    """Only the main thread may ask. An event loop that already listens keeps the signals."""
    if threading.current_thread() is threading.main_thread():
        owner = signal.set_wakeup_fd(SENDER.fileno(), warn_on_full_buffer=False)
        if owner not in (-1, SENDER.fileno()):
            signal.set_wakeup_fd(owner)


def pressed() -> bool:
    """Whether Ctrl-C was pressed since the last time that anyone asked."""
    try:
        return signal.SIGINT in _receiver.recv(1 << 20)
    except BlockingIOError:
        return False
