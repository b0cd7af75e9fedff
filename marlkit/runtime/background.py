"""A background thread for part of a learner's update. Results do not depend on whether it runs."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context

_executor: ContextVar[Executor | None] = ContextVar("executor", default=None)


def meanwhile[T, R](function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Background `map`: another thread may call `function`, in order, while the caller continues.

    The caller must consume every result, and until then must not access what the calls modify.
    """
    executor = _executor.get()
    if executor is None:
        return map(function, items)
    context = copy_context()
    context.run(_executor.set, None)  # a nested call on the single thread would deadlock
    return executor.map(lambda item: context.run(function, item), items)


@contextmanager
def use_executor(executor: Executor | None) -> Iterator[None]:
    """Let `meanwhile` use the single-threaded `executor`, and wait for its queue on exit."""
    token = _executor.set(executor)
    try:
        yield
    finally:
        _executor.reset(token)
        if executor:
            executor.submit(lambda: None).result()
