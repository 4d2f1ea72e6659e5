"""The verdict does not depend on the timing of threads. SYNCBENCH_REPEATS=100 gives the manual's figure."""

import os

import pytest

from syncbench._gate.verdict import judge
from tests.gate.programs import profiled, whole
from tests.gate.runs import baseline_of

REPEATS = int(os.environ.get("SYNCBENCH_REPEATS", "4"))
DAWDLING = whole("""
    ...
    import random
    def load(_=None):
        time.sleep(random.random() / 500)
        return torch.randn(4, 2).cuda()
""")
PROGRAMS = {
    "a prefetch thread that runs ahead": """
batches, stop = queue.Queue(3), threading.Event()
def prefetch():
    while not stop.is_set():
        try:
            batches.put(load(), timeout=0.001)
        except queue.Full:
            pass
thread = threading.Thread(target=prefetch); thread.start()
for step in range(5):
    update(batches.get()).item()
stop.set(); thread.join()
""",
    "a pool that is cut short": """
pool = ThreadPoolExecutor(3)
for step, x in zip(range(5), pool.map(load, range(30))):
    update(x).item()
pool.shutdown(cancel_futures=True)
""",
}


@pytest.fixture(scope="module", params=PROGRAMS)
def program(request):
    source = DAWDLING + PROGRAMS[request.param]
    return source, baseline_of(profiled(source), all_phases=True)


@pytest.mark.parametrize("repeat", range(REPEATS))
def test_unchanged_code_passes_and_no_count_differs(program, repeat):
    source, baseline = program
    verdict = judge(baseline, {"program": profiled(source)})
    assert {finding.status for finding in verdict.runs[0].findings} == {"same"}


def test_a_sync_added_to_the_thread_fails(program):
    source, baseline = program
    changed = profiled(source.replace("(4, 2).cuda()", "(4, 2).cuda().cpu().cuda()"))
    assert judge(baseline, {"program": changed}).exit_code == 1
