import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from marlkit import meanwhile
from marlkit.runtime.background import use_executor
from marlkit.runtime.precision import compute_dtype, use_precision


@pytest.fixture
def executor():
    with ThreadPoolExecutor(1) as executor:
        yield executor


def test_without_an_executor_calls_run_on_the_calling_thread():
    assert list(meanwhile(lambda _: threading.get_ident(), "ab")) == [threading.get_ident()] * 2


def test_calls_start_eagerly_and_preserve_order_and_precision(executor):
    last_item_started = threading.Event()

    def process_item(item):
        if item == 2:
            last_item_started.set()
        return list(meanwhile(str, [item])), compute_dtype()

    with use_precision("bf16"), use_executor(executor):
        results = meanwhile(process_item, range(3))
        assert last_item_started.wait(30)
        assert list(results) == [([text], torch.bfloat16) for text in "012"]


def test_a_background_exception_propagates_to_the_caller(executor):
    with use_executor(executor), pytest.raises(ZeroDivisionError):
        list(meanwhile(lambda item: 1 / item, [1, 0]))


def test_the_executor_is_idle_after_the_caller_raises(executor):
    finished_items = []

    def process_item(item):
        time.sleep(0.02)
        finished_items.append(item)

    with pytest.raises(ZeroDivisionError), use_executor(executor):
        _results = meanwhile(process_item, range(3)), 1 / 0
    assert finished_items == [0, 1, 2]
