"""Ctrl-C from a timer."""

import signal
import sys
from contextlib import contextmanager
from unittest import mock


@contextmanager
def interrupted_after(seconds):
    """Counts CPU time. Python drops an interrupt that lands in a finalizer, so that one is sent
    again, as a user would."""
    report = sys.unraisablehook

    def send_again(dropped):
        if dropped.exc_type is KeyboardInterrupt:
            signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
        else:
            report(dropped)

    before = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    with mock.patch.object(sys, "unraisablehook", send_again):
        try:
            signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
            yield
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
            signal.signal(signal.SIGVTALRM, before)
