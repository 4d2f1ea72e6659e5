import signal
import threading

import pytest

from syncbench._hooks.locks import locked


class Nested:
    def __init__(self):
        self._lock = threading.RLock()

    @locked
    def is_held(self, depth):
        return (not depth or self.is_held(depth - 1)) and self._lock._is_owned()


def test_the_lock_is_held_until_the_outermost_call_returns():
    nested = Nested()
    assert nested.is_held(2)
    assert not nested._lock._is_owned()


def test_a_signal_handler_that_raises_never_leaves_it_taken():
    def handler(number, frame):
        raise TimeoutError

    def call_until_interrupted():
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.0001)
        while True:
            nested.is_held(0)

    nested = Nested()
    previous = signal.signal(signal.SIGVTALRM, handler)
    try:
        for _ in range(40):
            with pytest.raises(TimeoutError):
                call_until_interrupted()
            assert not nested._lock._is_owned()
    finally:
        signal.signal(signal.SIGVTALRM, previous)
