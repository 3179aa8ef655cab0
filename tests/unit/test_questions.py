"""The command line's yes-or-no question."""

import subprocess
import sys

import pytest

ASK = "from tiphys.cli.text import confirm; print(confirm('Delete?'))"
# Caught by another thread, a signal does not end the read. Nor does one that comes just before the read begins.
CTRL_C_BESIDE_THE_READ = """
import signal, threading
threading.Timer(0.5, lambda: signal.pthread_kill(threading.get_ident(), signal.SIGINT)).start()
"""


@pytest.fixture
def ask():
    started = []

    def start(prelude=""):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        script = f"import tiphys.cli.text\n{prelude}\n{ASK}"
        started.append(subprocess.Popen([sys.executable, "-c", script], text=True, **pipes))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


def test_a_ctrl_c_that_misses_the_read_still_ends_the_question(ask):
    process = ask(CTRL_C_BESIDE_THE_READ)
    assert process.wait(30) != 0
    assert process.stdout.read() == "" and "Abort" in process.stderr.read()


def test_the_question_waits_for_a_slow_answer(ask):
    process = ask()
    assert process.stderr.read(len("Delete?")) == "Delete?"
    process.stdin.write("y")
    process.stdin.flush()
    with pytest.raises(subprocess.TimeoutExpired):
        process.wait(1)
    assert process.communicate("es\n", 30)[0].strip() == "True"
