"""What runs inside a worker process. It answers each request, in order, with a batch, the stream's end or an error."""

import multiprocessing
import os
import pickle
import random
import signal
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from queue import SimpleQueue
from threading import Thread
from typing import Any, NamedTuple

import numpy as np

from pydl._core.ops.random import manual_seed
from pydl._runtime import set_num_threads
from pydl.utils.data import _transport, _worker_info
from pydl.utils.data._fetch import Source
from pydl.utils.data._generators import draw_seed
from pydl.utils.data._worker_info import WorkerInfo

BATCH, END, ERROR = range(3)
Initialiser = Callable[[int], None] | None  # A loader's `worker_init_fn`.


class Request(NamedTuple):
    ticket: int  # Tells this pass's answers from those of one that was abandoned.
    lap: int  # How many passes came before this one since the workers' seed was drawn.
    number: int  # Of the batch in its pass.
    key: Any  # What the sampler gave.


def _seed_global_streams(own: int, python: int, numpy: int) -> None:
    manual_seed(own)
    random.seed(python)
    np.random.seed([*divmod(numpy, 2**32), 0])  # With the same words as Python's, it would give the same numbers.


def _describe(error: BaseException) -> tuple[BaseException | None, str]:
    """The error itself if it survives the journey, and its traceback."""
    text = "".join(traceback.format_exception(error))
    try:
        pickle.loads(pickle.dumps(error))
    except Exception:
        return None, text
    return error, text


class _Worker:
    """Threads do the reading and writing, so that neither side ever blocks on a full pipe."""

    def __init__(self, connection: Connection, source: Source) -> None:
        self.connection, self.source = connection, source
        self.requests: SimpleQueue[Request | None] = SimpleQueue()
        self.answers: SimpleQueue[tuple[object, _transport.Parcel]] = SimpleQueue()
        self.wanted_ticket: int | None = None
        self.stream_ticket: int | None = None
        self.stream: Iterator[Any] = iter(())

    def read_requests(self) -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        try:
            with suppress(EOFError, OSError):
                while parent.sentinel not in wait([self.connection, parent.sentinel]):
                    request = self.connection.recv()
                    self.wanted_ticket = None if request is None else request.ticket
                    self.requests.put(request)
        except Exception:
            traceback.print_exc()
        os._exit(1)  # The parent has gone, and the dataset may be stuck.

    def write_answers(self) -> None:
        try:
            while True:
                _transport.send(self.connection, *self.answers.get())
        except ConnectionError:
            return
        except Exception:
            traceback.print_exc()
            os._exit(1)

    def prepare(self, info: WorkerInfo, initialise: Initialiser) -> None:
        _worker_info.current = info
        set_num_threads(1)
        _seed_global_streams(info.seed, info.seed, info.seed)
        if initialise is not None:
            initialise(info.id)
        self.seeds = draw_seed(None), random.getrandbits(62), int(np.random.randint(2**62, dtype=np.int64))
        self.fetch = self.source.fetcher()

    def reseed(self, lap: int, number: int) -> None:
        """A batch's draws depend on its number, not on the batches before it, so a resumed pass can skip those."""
        _seed_global_streams(*(seed ^ (lap << 40) ^ number for seed in self.seeds))

    def answer(self, request: Request) -> tuple[int, Any]:
        if not self.source.is_stream:
            self.reseed(request.lap, request.number)
            return BATCH, self.fetch(request.key)
        if request.ticket != self.stream_ticket:
            self.reseed(request.lap, 0)
            self.stream_ticket, self.stream = request.ticket, iter(())
            self.stream = self.source.stream()
        for batch in self.stream:
            return BATCH, batch
        self.stream = iter(())
        return END, None


def run_worker(connection: Connection, source: Source, info: WorkerInfo, initialise: Initialiser) -> None:
    # Ctrl-C and a job scheduler's SIGTERM reach the whole process group. They are the parent's to handle.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: None)  # Unlike SIG_IGN, not passed on to programs that a dataset runs.
    worker, failure = _Worker(connection, source), None
    for loop in (worker.read_requests, worker.write_answers):
        Thread(target=loop, daemon=True).start()
    try:
        worker.prepare(info, initialise)
    except Exception as error:
        failure = _describe(error)
    while (request := worker.requests.get()) is not None:
        if request.ticket == worker.wanted_ticket:
            try:
                parcel = _transport.pack((ERROR, failure) if failure else worker.answer(request))
            except Exception as error:
                parcel = _transport.pack((ERROR, _describe(error)))
            worker.answers.put((request.ticket, parcel))
