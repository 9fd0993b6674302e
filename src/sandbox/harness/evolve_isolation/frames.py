"""Length-prefixed messages on a stream socket."""

from __future__ import annotations

import socket

HEADER_BYTES = 8
# After a worker has exited, its spawner sends this length and then the exit code.
EXIT_MARKER = b"\xff" * HEADER_BYTES


class ConnectionClosed(BaseException):
    def __init__(self, exit_code: int = 1) -> None:
        self.exit_code = exit_code


def send_frame(connection: socket.socket, payload: bytes) -> None:
    try:
        connection.sendall(len(payload).to_bytes(HEADER_BYTES, "little") + payload)
    except ConnectionError:
        # The next read reports the cause.
        pass


def receive_frame(connection: socket.socket) -> bytes:
    header = receive_exactly(connection, HEADER_BYTES)
    if header == EXIT_MARKER:
        raise ConnectionClosed(int.from_bytes(receive_exactly(connection, 4), "little", signed=True))
    return receive_exactly(connection, int.from_bytes(header, "little"))


def receive_exactly(connection: socket.socket, size: int) -> bytes:
    chunks = []
    while size:
        try:
            chunks.append(connection.recv(min(size, 2**24), socket.MSG_WAITALL))
        except ConnectionError:
            raise ConnectionClosed from None
        if not chunks[-1]:
            raise ConnectionClosed
        size -= len(chunks[-1])
    return b"".join(chunks)
