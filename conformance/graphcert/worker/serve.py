"""The worker's side of the protocol."""

import faulthandler
import os
import socket
from collections.abc import Callable, Mapping
from contextlib import suppress

from graphcert.interface import Backend, BadInput
from graphcert.worker import wire
from graphcert.worker.host import Host, failure
from graphcert.worker.messages import (
    PORT_VARIABLE,
    PROTOCOL_VERSION,
    TOKEN_VARIABLE,
    Command,
    Ready,
    Reply,
)


def serve(load: Callable[[Mapping[str, str]], Backend]) -> None:
    """Answer the kit until it hangs up. `load` makes the backend from its options."""
    if PORT_VARIABLE not in os.environ:
        raise BadInput("a worker is started by the kit: give its command as --backend=exec:COMMAND")
    faulthandler.enable(all_threads=False)
    address = ("127.0.0.1", int(os.environ.pop(PORT_VARIABLE)))
    with socket.create_connection(address) as link, suppress(EOFError, ConnectionError):
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        link.sendall(os.environ.pop(TOKEN_VARIABLE).encode())
        stream = link.makefile("rb")

        def read(size: int) -> bytes:
            if len(data := stream.read(size)) < size:
                raise EOFError
            return data

        commands = wire.Reader(Command, read)
        options = commands.next().options
        try:
            backend = load(options)
            link.sendall(wire.encode(Ready(PROTOCOL_VERSION, backend.describe())))
        except Exception as error:
            link.sendall(wire.encode(failure(error)))
            return
        host = Host(backend)
        while True:
            link.sendall(_encoded(host.answer(commands.next())))


def _encoded(reply: Reply) -> bytes:
    try:
        return wire.encode(reply)
    except (TypeError, ValueError, OverflowError, RecursionError) as error:
        return wire.encode(failure(TypeError(f"the backend's answer is not plain data: {error}")))
