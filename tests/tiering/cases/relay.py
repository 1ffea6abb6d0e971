"""Passes connections on between two ports of loopback: relay.py OWN_PORT SERVERS_PORT"""

import socket
import sys
from contextlib import suppress
from threading import Thread


def pump(source: socket.socket, sink: socket.socket) -> None:
    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with suppress(OSError):
        while data := source.recv(1 << 18):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)


def serve(client: socket.socket, port: int) -> None:
    with client, suppress(OSError), socket.create_connection(("127.0.0.1", port)) as server:
        requests = Thread(target=pump, args=(client, server))
        requests.start()
        pump(server, client)
        requests.join()


with socket.create_server(("127.0.0.1", int(sys.argv[1]))) as listener:
    while True:
        Thread(target=serve, args=(listener.accept()[0], int(sys.argv[2]))).start()
