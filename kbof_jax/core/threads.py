"""Work done ahead on threads."""

import sys
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from itertools import chain, islice
from queue import Empty, Queue, ShutDown
from threading import Thread
from typing import Any

_POLL_SECONDS = 0.1


def map_ahead[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], threads: int
) -> Generator[Result]:
    """The results in order, reading only a few items ahead. Unlike `Executor.map`, it outlives the main thread."""
    items = iter(items)
    first = list(islice(items, 2))
    if len(first) < 2:  # starting a thread can cost more than one small item
        yield from map(function, first)
        return
    pool = ThreadPoolExecutor(threads)
    under_way: deque[Future[Result]] = deque()
    try:
        for item in chain(first, items):
            under_way.append(_start(pool, function, item))
            if len(under_way) > 2 * threads:
                yield under_way.popleft().result()
        while under_way:
            yield under_way.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def read_ahead[Item](
    items: Generator[Item], count: int, should_stop: Callable[[], bool]
) -> Generator[tuple[Item, bool]]:
    """The items, made on a thread, each with whether it is the newest yet. It stops even while their source hangs."""
    queue: Queue[Any] = Queue(count)

    def fill() -> None:
        with suppress(ShutDown), closing(items):
            try:
                for item in items:
                    queue.put(item)
            except Exception as error:
                queue.put(error)
            queue.shutdown()

    (thread := Thread(target=fill, daemon=True)).start()
    try:
        while not should_stop():
            try:
                item = queue.get(timeout=_POLL_SECONDS)
            except Empty:
                continue
            except ShutDown:
                return
            if isinstance(item, Exception):
                raise item
            yield item, queue.empty()
    finally:
        queue.shutdown(immediate=True)
        if not sys.is_finalizing():
            thread.join(5 * _POLL_SECONDS)


def _start[Item, Result](pool: ThreadPoolExecutor, function: Callable[[Item], Result], item: Item) -> Future[Result]:
    try:
        return pool.submit(function, item)
    except RuntimeError:  # pools take no work once the main thread has ended, though the caller's may live on
        done: Future[Result] = Future()
        done.set_result(function(item))
        return done
