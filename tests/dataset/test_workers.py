import os
import signal
import subprocess
import sys

import pytest

from flawgate.dataset.workers import for_each
from flawgate.errors import FlawgateError

NAMES = [str(number) for number in range(600)]


def results_of(work, may_fork):
    with for_each(work, NAMES, "", may_fork=may_fork) as results:
        return list(results)


@pytest.mark.parametrize("may_fork", [True, False])
def test_results_keep_their_order_and_only_work_that_may_fork_leaves_the_process(may_fork):
    results = results_of(lambda name: (name, os.getpid()), may_fork)
    assert [name for name, _ in results] == NAMES
    assert {process != os.getpid() for _, process in results} == {may_fork}


def test_a_killed_worker_is_an_error_and_not_a_hang():
    with pytest.raises(FlawgateError, match="A worker was killed"):
        results_of(lambda _: os.kill(os.getpid(), signal.SIGKILL), may_fork=True)


def test_workers_end_when_the_import_is_killed():
    program = (
        "from time import sleep; from flawgate.dataset.workers import for_each\n"
        "with for_each(lambda _: print(flush=True) or sleep(60), ['a'] * 600, '', may_fork=True) as r: [*r]"
    )
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as importer:
        importer.stdout.readline()
        importer.kill()
        # The pipe stays open while any worker lives.
        importer.communicate(timeout=20)
    assert importer.returncode == -signal.SIGKILL
