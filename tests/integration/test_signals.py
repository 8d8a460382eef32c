"""The job gets the signals that it would have got, once."""

import os
import signal
import sys

import pytest
from harness import wait_until

# It counts in a way that loses no signal, and names each one. SIGWINCH is sent last, and ends it.
COUNTER = """
import signal
wanted = {signal.SIGTERM, signal.SIGINT, signal.SIGUSR1, signal.SIGALRM, signal.SIGXCPU, signal.SIGRTMIN + 2}
signal.pthread_sigmask(signal.SIG_BLOCK, wanted | {signal.SIGWINCH})
print("ready", flush=True)
while (number := signal.sigwait(wanted | {signal.SIGWINCH})) != signal.SIGWINCH:
    print(int(number), flush=True)
"""


def start_counter(oddrank, *wrapper):
    run = oddrank.start([*wrapper, sys.executable, "-c", COUNTER])
    wait_until(lambda: "ready" in run.stdout)
    return run


@pytest.mark.parametrize("send", [os.kill, os.killpg], ids=["process", "group"])
def test_each_signal_arrives_once_and_ends_nothing(send, oddrank):
    run = start_counter(oddrank)
    numbers = [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGINT, signal.SIGALRM, signal.SIGXCPU]
    numbers.append(signal.SIGRTMIN + 2)
    for count, number in enumerate(numbers, 2):
        send(run.process.pid, number)
        wait_until(lambda count=count: run.stdout.count("\n") >= count)
    # oddrank passes signals on in their order, so a second copy of any would come before this one.
    os.kill(run.process.pid, signal.SIGWINCH)
    assert run.finish().stdout.split() == ["ready", *(str(int(number)) for number in numbers)]
    assert run.report["job"]["exit_status"] == 0


def test_a_shell_that_dies_of_the_signal_does_not_keep_it_from_its_child(oddrank):
    run = start_counter(oddrank, "sh", "-c", '"$@"; true', "sh")
    run.process.terminate()
    wait_until(lambda: run.stdout.count("\n") == 2)
    os.killpg(run.process.pid, signal.SIGWINCH)
    assert (run.finish().status, run.stdout.split()) == (128 + signal.SIGTERM, ["ready", "15"])
