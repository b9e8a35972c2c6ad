"""Sending a batch from a worker to its parent, over a connection that only those two hold.

A pipe moves a large array slowly, and only while the parent waits. So where the system has files in memory, the worker
writes the arrays to one in advance and passes its descriptor. Unlike /dev/shm, it has no small quota and cannot leak.
"""

import os
import pickle
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle, send_handle
from typing import Any, NamedTuple

import numpy as np

LARGE_BYTES = 1 << 15


class Parcel(NamedTuple):
    message: bytes
    sizes: list[int]
    descriptor: int | None


def pack(value: object) -> Parcel:
    """A snapshot of `value`: the dataset may reuse its arrays as soon as this returns."""
    large: list[memoryview] = []

    def stays_inline(buffer: pickle.PickleBuffer) -> bool:
        if buffer.raw().nbytes < LARGE_BYTES or not hasattr(os, "memfd_create"):
            return True
        large.append(buffer.raw())
        return False

    message = pickle.dumps(value, 5, buffer_callback=stays_inline)
    if not large:
        return Parcel(message, [], None)
    with open(os.memfd_create("pydl-batch"), "wb") as file:
        file.writelines(large)
        return Parcel(message, [view.nbytes for view in large], os.dup(file.fileno()))


def send(connection: Connection, label: object, parcel: Parcel) -> None:
    connection.send((label, parcel.message, parcel.sizes))
    if parcel.descriptor is not None:
        send_handle(connection, parcel.descriptor, os.getppid())
        os.close(parcel.descriptor)


def receive(connection: Connection) -> tuple[Any, bytes, list[Any]]:
    """The label, the pickle and its buffers."""
    label, message, sizes = connection.recv()
    buffers = [np.empty(size, np.uint8) for size in sizes]
    if buffers:
        with open(recv_handle(connection), "rb") as file:
            file.seek(0)
            for buffer in buffers:
                file.readinto(buffer.data)
    return label, message, buffers
