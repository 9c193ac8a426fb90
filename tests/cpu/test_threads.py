import ctypes
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import opgraph as og
from opgraph.backends.cpu.planning import plan as planning
from opgraph.ir.cached import cached_property
from opgraph.l0.core import accumulate
from tests.cpu.graphs import graph_of, plan_of

# Workers start; a child is forked while other threads run and compile; Ctrl-C arrives; and the
# process ends while a daemon thread is inside a kernel.
LIFE_CYCLE = """
import os, signal, threading, time, warnings
import numpy as np
import opgraph as og

warnings.simplefilter("ignore")
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
x = np.ones(500_000, np.float32)
def threads(): return len(os.listdir("/proc/self/task"))
def check(): assert (og.aclnn.add(x, x) == 2).all()
def forever():
    for dtype in "int8", "int16", "int32", "int64":
        og.aclnn.cast(x, dtype)
    while True:
        check()

before = threads()
check()
assert og.get_num_threads() == 3 and threads() == before + 2
time.sleep(0.05)
idle = time.process_time()
time.sleep(0.2)
assert time.process_time() - idle < 0.1, "workers do not sleep"

threading.Thread(target=forever, daemon=True).start()
for _ in range(3):
    if not (child := os.fork()):
        signal.alarm(30)
        before = threads()
        check()
        os._exit(not ((og.aclnn.neg(x) == -1).all() and threads() == before + 2))
    assert os.waitpid(child, 0)[1] == 0

try:
    threading.Timer(0.02, os.kill, (os.getpid(), signal.SIGINT)).start()
    forever()
except KeyboardInterrupt:
    check()
    print("done")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
def test_fork_interrupt_and_exit():
    environment = os.environ | {"OPGRAPH_NUM_THREADS": "3", "OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, "-c", LIFE_CYCLE]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=100)
    assert (done.returncode, done.stdout, done.stderr) == (0, "done\n", "")


def test_all_threads_meet_in_one_grid(set_threads, monkeypatch):
    """In place of the kernel, each thread waits for the others. Then they sleep, and meet again."""
    set_threads(3)
    everyone, arrived = threading.Barrier(3, timeout=30), set()

    @ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)
    def wait(frame):
        if threading.get_ident() not in arrived:
            arrived.add(threading.get_ident())
            everyone.wait()
        return 0

    code = SimpleNamespace(address=lambda name: ctypes.cast(wait, ctypes.c_void_p).value)
    monkeypatch.setattr(planning, "compiled_kernel", lambda *description: code)
    x = np.ones(2_000_000, np.float32)
    plan = plan_of(graph_of(lambda x: x + x, x), [x])
    for _ in range(3):
        plan.run([x])
        assert len(arrived) == 3 and not everyone.broken
        arrived.clear()
        time.sleep(0.01)


def test_one_plan_serves_many_threads(set_threads):
    set_threads(4)
    ones = np.ones((400, 300), np.int32).T
    graph = graph_of(lambda x: x + accumulate.reduce(x, "sum"), ones)
    plan = plan_of(graph, [ones])

    def work(number):
        x = ones * number
        return all((plan.run([x])[0] == number * (x.size + 1)).all() for _ in range(50))

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(work, range(6)))


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_the_default_follows_affinity(set_threads, monkeypatch):
    monkeypatch.delenv("OPGRAPH_NUM_THREADS", raising=False)
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(allowed)])
    try:
        set_threads(None)
    finally:
        os.sched_setaffinity(0, allowed)
    assert og.get_num_threads() == 1


@pytest.mark.parametrize("count", [0, -1, 1000, 2.5, "many"])
def test_a_bad_count_is_refused(count, monkeypatch):
    with pytest.raises(og.OpgraphError, match="expected a whole number from 1 to 256"):
        og.set_num_threads(count)
    monkeypatch.setenv("OPGRAPH_NUM_THREADS", str(count))
    with pytest.raises(og.OpgraphError, match="OPGRAPH_NUM_THREADS"):
        og.set_num_threads(None)


def test_a_cached_property_holds_no_lock_that_a_fork_could_strand():
    inside = threading.Barrier(2, timeout=20)

    class Slow:
        @cached_property
        def place(self):
            return inside.wait()  # which passes only if both threads are here at once

    with ThreadPoolExecutor(2) as pool:
        assert set(pool.map(lambda item: item.place, [Slow(), Slow()])) == {0, 1}
