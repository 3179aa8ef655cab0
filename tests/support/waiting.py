import time


def eventually(check, what, seconds=45):
    """The first truthy result of `check`. `what` may be a function, for a message that shows the last state."""
    deadline = time.monotonic() + seconds
    while not (result := check()):
        assert time.monotonic() < deadline, f"not within {seconds} s: {what() if callable(what) else what}"
        time.sleep(0.05)
    return result


def stays(check, what, seconds=1.5):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        assert check(), f"did not stay true: {what}"
        time.sleep(0.1)
