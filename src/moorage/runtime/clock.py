"""The clock of every deadline, which stands still while this process cannot run.

A process cannot see a stop begin. It learns of one afterwards: from SIGCONT, or from waking much later than it meant
to, as after a frozen container or a paused machine. All the time since it last read the clock is then left out, except
for what it spent computing. A deadline can therefore come somewhat late, and `next_look` bounds by how much.

The keeper imports this, so it imports only what a bare interpreter has at hand.
"""

import _signal as signal  # type: ignore[import-not-found]
import _thread
import time

_NEVER = float("inf")
_LATE_SECONDS = 0.25
_FIRST_STRIDE = 0.005


class Clock:
    """The monotonic clock, less the time in which the process was stopped. Any system thread may read it."""

    def __init__(self) -> None:
        self._lock = _thread.RLock()  # a finalizer may set a timer at any point
        self._left_out = 0.0
        self._read_at = time.monotonic()
        self._idle_at_look = self._read_at - time.process_time()
        self._expected_by = self._stride = _NEVER
        self._is_continued = self._is_late = self._was_late = False

    def notice_stops(self) -> None:
        """Has SIGCONT tell the clock of each stop, however short. Only the main thread can call this."""
        signal.signal(signal.SIGCONT, self._note_continued)

    def now(self) -> float:
        with self._lock:
            real = time.monotonic()
            if self._is_continued or real > self._expected_by:
                self._leave_out(real)
            self._read_at = real
            return real - self._left_out

    def next_look(self, longest: float) -> float:
        """Returns the seconds, up to `longest`, after which the caller promises to call this again.

        After a stop the looks begin close together, so that time passes even for a process that is stopped often.
        """
        self.now()
        with self._lock:
            seconds, self._stride = min(longest, self._stride), 2 * self._stride
            self._expected_by = self._read_at + seconds + _LATE_SECONDS
            self._idle_at_look = self._read_at - time.process_time()
            self._was_late, self._is_late = self._is_late, False
        return seconds

    def rest(self) -> None:
        """Takes the promise of a next look back, since no deadline is left."""
        self.now()
        self._expected_by = _NEVER

    def _note_continued(self, *_: object) -> None:
        self._is_continued = True

    def _leave_out(self, real: float) -> None:
        is_continued, self._is_continued = self._is_continued, False
        if is_continued or not self._was_late:  # a process that is late at every look is only slow
            idle = real - time.process_time() - self._idle_at_look
            self._left_out += max(0, min(real - self._read_at, idle))
        self._is_late, self._stride = not is_continued, _FIRST_STRIDE
        if real > self._expected_by:
            self._expected_by = _NEVER


clock = Clock()
