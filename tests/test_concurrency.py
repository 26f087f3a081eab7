import sys
import sysconfig
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import armnorm

from support import normal, run_script

PRELUDE = """
    import os, threading, numpy as np, armnorm
    x = np.random.default_rng(0).standard_normal((600, 500), np.float32)
    armnorm.set_num_threads(1)
    right = armnorm.layer_norm(x)
    armnorm.set_num_threads(2)
    def is_right():
        return np.array_equal(armnorm.layer_norm(x), right)
    def threads():
        return len(os.listdir("/proc/self/task"))
    def keep_busy():
        while True:
            armnorm.layer_norm(x)
"""


def test_many_callers_while_the_settings_change():
    x, layer = normal((600, 500)), armnorm.RMSNorm(normal(500))
    calls = [
        lambda: armnorm.layer_norm(x),
        lambda: armnorm.lp_normalize(x, axis=0),
        lambda: layer(x),
    ]
    right = set()
    for backend in armnorm.available_backends():
        armnorm.set_backend(backend)
        right |= {call().tobytes() for call in calls}

    def work(task):
        if task % 4 == 3:
            armnorm.set_num_threads(task % 5 + 1)
            armnorm.set_backend(armnorm.available_backends()[-(task // 4 % 2)])
        return calls[task % 3]().tobytes() in right  # wholly one backend's result

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, range(120)))


def test_the_gil_is_released():
    """With switching all but off, this thread runs during the other's calls only if they let it."""
    if sysconfig.get_config_var("Py_GIL_DISABLED"):
        assert not sys._is_gil_enabled()  # which an import can turn on
        return
    x, seen, state = normal((600, 500)), threading.Event(), ["before"]

    def work():
        state[0] = "calling"
        for _ in range(2000):
            if seen.is_set():
                break
            armnorm.layer_norm(x, out=x)
        state[0] = "done"

    interval, worker = sys.getswitchinterval(), threading.Thread(target=work)
    sys.setswitchinterval(1000)
    try:
        worker.start()
        found = state[0]
        seen.set()
        worker.join()
    finally:
        sys.setswitchinterval(interval)
    assert found == "calling"


@pytest.mark.needs("linux")
def test_fork_after_and_during_threaded_work():
    run_script(PRELUDE + """
    import signal
    def fork():
        if (child := os.fork()) == 0:
            signal.alarm(120)
            before = threads()
            os._exit(0 if is_right() and threads() == before + 1 else 1)
        assert os.waitpid(child, 0)[1] == 0
    assert is_right()
    fork()
    threading.Thread(target=keep_busy, daemon=True).start()
    for _ in range(10):
        fork()
    assert is_right()
    """)  # fmt: skip


def test_exit_with_live_and_busy_workers():
    ending = "threading.Thread(target=keep_busy, daemon=True).start(); print(is_right())"
    assert run_script(f"{PRELUDE}\n    {ending}") == "True"


@pytest.mark.needs("linux")
def test_workers_start_on_need_and_failing_to_start_them_is_harmless():
    run_script(PRELUDE + """
    import ctypes, sys
    def set_default_stack(size):
        libc, attributes = ctypes.CDLL(None), ctypes.create_string_buffer(256)
        libc.pthread_attr_init(attributes)
        libc.pthread_attr_setstacksize(attributes, ctypes.c_size_t(size))
        assert libc.pthread_setattr_default_np(attributes) == 0
    before = threads()
    armnorm.layer_norm(x[:32])
    assert threads() == before
    set_default_stack(2 * sys.maxsize - (1 << 24) + 2)
    assert is_right() and threads() == before
    set_default_stack(1 << 20)
    assert is_right() and threads() == before + 1
    """)  # fmt: skip


@pytest.mark.needs("linux")
def test_workers_run_where_the_caller_may():
    run_script(PRELUDE + """
    everywhere, others = os.sched_getaffinity(0), set(os.listdir("/proc/self/task"))
    assert len(everywhere) > 1
    def call_from(cpus):
        os.sched_setaffinity(0, cpus)
        assert is_right()
        tasks.update(os.listdir("/proc/self/task"))  # a listing may skip some while a thread exits
    tasks = set()
    first = threading.Thread(target=call_from, args=[{min(everywhere)}])
    first.start(), first.join()
    (worker,) = tasks - others - {str(first.native_id)}
    assert os.sched_getaffinity(int(worker)) == {min(everywhere)}
    for cpus in (everywhere, {max(everywhere)}):
        call_from(cpus)
        assert os.sched_getaffinity(int(worker)) == cpus
    """)  # fmt: skip
