"""The hosts of one job, working in step. Outside `together`, and on one host, every function here acts alone.

Messages go through JAX's coordinator and not through the devices. So a host can wait for as long as another needs, and
can be told why another has failed.
"""

import ctypes
import os
import signal
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import wraps
from itertools import count as count_up
from threading import Lock
from typing import Any, NoReturn

from kbof_jax.core.errors import UserError

_FOREVER = 365 * 24 * 3600  # seconds
_FAREWELL_SECONDS = 60  # the others may be stuck on a device, waiting for the host that failed
_FAILED = "failed"

_rounds = count_up()
_last_words = Lock()


@dataclass(frozen=True)
class _Job:
    index: int = 0
    count: int = 1
    coordinator: Any = None


_job = ContextVar("job", default=_Job())  # noqa: B039 (it is frozen)


class _SharedError(UserError):
    """One that every host already knows of."""


def index() -> int:
    return _job.get().index


def count() -> int:
    return _job.get().count


def share(length: int) -> slice:
    """This host's part of a row of things. The parts lie end to end, in the order of the hosts."""
    return slice(length * index() // count(), length * (index() + 1) // count())


def gather(task: str, value: Any = None, seconds: int = _FOREVER) -> list[Any]:
    """Wait for every host to reach this task, and return their values: plain data, lists, dicts and arrays."""
    if count() == 1:
        return [value]
    messages = _exchange(task, value, seconds)
    for host, (own_task, own_value) in enumerate(messages):
        if own_task == _FAILED:
            raise _SharedError(f"On host {host}: {own_value}")
    _refuse_difference("the task at hand", [own_task for own_task, _ in messages])
    return [own_value for _, own_value in messages]


def from_first[Value](task: str, function: Callable[[], Value]) -> Value:
    """Run a function on the first host, and give every host its result."""
    return gather(task, None if index() else function())[0]


def first_only[**Arguments](function: Callable[Arguments, None]) -> Callable[Arguments, None]:
    """For a function that writes: the other hosts skip it, and do not wait."""

    @wraps(function)
    def guarded(*arguments: Arguments.args, **options: Arguments.kwargs) -> None:
        if index() == 0:
            function(*arguments, **options)

    return guarded


def require_same(facts: Mapping[str, object]) -> None:
    everyones = gather("comparing the hosts", {name: str(value) for name, value in facts.items()})
    for name in facts:
        _refuse_difference(name, [own.get(name) for own in everyones])


@contextmanager
def together() -> Iterator[None]:
    """Work with all the processes of `jax.distributed`. An error on one of them stops the others too."""
    import jax
    from jax._src.distributed import global_state  # the coordinator has no public handle; Orbax takes this one too

    if not jax.distributed.is_initialized() or jax.process_count() == 1:
        yield
        return
    job = _Job(jax.process_index(), jax.process_count(), global_state.client)
    token = _job.set(job)
    try:
        with _explaining_aborts():
            try:
                yield
                gather("finishing")
            except _SharedError:
                raise
            except BaseException as error:
                _exchange(_FAILED, str(error) or type(error).__name__, _FAREWELL_SECONDS, own_error=error)
                raise
    finally:
        _job.reset(token)


def _refuse_difference(name: str, values: list[Any]) -> None:
    for host, value in enumerate(values):
        if value != values[0]:
            raise _SharedError(
                f"The hosts differ in {name}: host 0 has {values[0]}, and host {host} has {value}. "
                "Give all of them the same command, data, versions and devices."
            )


def _exchange(task: str, value: Any, seconds: int, own_error: BaseException | None = None) -> list[Any]:
    from flax.serialization import msgpack_restore, msgpack_serialize

    job, number = _job.get(), next(_rounds)
    message = msgpack_serialize([task, value])
    try:
        job.coordinator.key_value_set_bytes(f"kbof/{number}/{job.index:06}", message)
        job.coordinator.wait_at_barrier("kbof/exchange", 1000 * seconds)
        messages = sorted(job.coordinator.key_value_dir_get_bytes(f"kbof/{number}/"))
        job.coordinator.key_value_delete(f"kbof/{number - 1}/{job.index:06}")  # everyone has read it by now
    except RuntimeError:
        _abandon(f" This host's own error: {own_error}" if own_error else "")
    return [msgpack_restore(content) for _, content in messages]


@contextmanager
def _explaining_aborts() -> Iterator[None]:
    """JAX aborts the process once a host is lost, and has no hook for it. A Python handler would run too late."""
    libc, handler = ctypes.CDLL(None), ctypes.CFUNCTYPE(None, ctypes.c_int)(lambda _: _abandon())
    libc.signal.argtypes, libc.signal.restype = [ctypes.c_int, ctypes.c_void_p], ctypes.c_void_p
    previous = libc.signal(signal.SIGABRT, handler)
    try:
        yield
    finally:
        libc.signal(signal.SIGABRT, previous)


def _abandon(cause: str = "") -> NoReturn:
    """Raising would not do: JAX is about to abort the process, and the main thread may never wake."""
    _last_words.acquire()  # the main thread and JAX's may both get here
    try:
        message = "Another host seems to have stopped, or cannot be reached. See its output, and start all again."
        print(f"kbof: error: {message}{cause}", file=sys.stderr, flush=True)
    finally:
        os._exit(1)
