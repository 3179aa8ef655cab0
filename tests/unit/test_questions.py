"""The command line's yes-or-no question."""

import subprocess
import sys

import pytest

ASK = "from tiphys.cli.question import confirm; print(confirm('Delete?'))"
# Caught by another thread, a signal does not end the read. Nor does one that comes just before the read begins.
CTRL_C_BESIDE_THE_READ = """
import signal, threading
threading.Timer(0.5, lambda: signal.pthread_kill(threading.get_ident(), signal.SIGINT)).start()
"""
CTRL_C_AS_THE_QUESTION_IS_SHOWN = """
import io, signal, sys
class Screen(io.FileIO):
    def write(self, data):
        written = super().write(data)
        if b"[y/N]" in bytes(data):
            sys.stderr = sys.__stderr__
            signal.raise_signal(signal.SIGINT)
        return written
sys.stderr = io.TextIOWrapper(io.BufferedWriter(Screen(2, "w", closefd=False)))
"""


@pytest.fixture
def ask():
    started = []

    def start(prelude=""):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        script = f"import tiphys.cli.question\n{prelude}\n{ASK}"
        started.append(subprocess.Popen([sys.executable, "-c", script], text=True, **pipes))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


@pytest.mark.parametrize("prelude", [CTRL_C_AS_THE_QUESTION_IS_SHOWN, CTRL_C_BESIDE_THE_READ], ids=["shown", "read"])
def test_no_ctrl_c_is_lost(ask, prelude):
    process = ask(prelude)
    assert process.wait(30) != 0
    assert process.stdout.read() == "" and "Abort" in process.stderr.read()


@pytest.mark.parametrize(
    ("typed", "result"), [(" Y \n", "True"), ("no\n", "False"), ("\n", "False"), ("yy\nyes\n", "True"), ("", "")]
)
def test_only_a_yes_confirms(ask, typed, result):
    assert ask().communicate(typed, 30)[0].strip() == result


def test_the_question_waits_for_a_slow_answer(ask):
    process = ask()
    assert process.stderr.read(len("Delete?")) == "Delete?"
    process.stdin.write("y")
    process.stdin.flush()
    with pytest.raises(subprocess.TimeoutExpired):
        process.wait(1)
    assert process.communicate("es\n", 30)[0].strip() == "True"
