"""Non-blocking reading and writing of pipes and sockets. Each object owns its descriptor.

asyncio's transports cannot hand over what is left in a pipe at the moment its writer exits, which is exactly when
a server's last words matter.
"""

import asyncio
import os
from collections import deque
from collections.abc import Callable, Iterator

READ_SIZE = 1 << 16
STALL_SECONDS = 120
HIGH_WATER = 1 << 20
MAX_BUFFERED = 256 << 20
_MOST_READS_AT_EXIT = 32
_LEAST_READ = 1024
_NO_MEMORY_SECONDS = 0.1
SPARE_DESCRIPTORS = 48
OUT_OF_DESCRIPTORS = (
    "moorage is nearly out of file descriptors. Close some clients, or raise `ulimit -Hn` and run `moorage daemon stop`"
)


def is_among_the_last(fd: int) -> bool:
    """Tells whether a new descriptor is among the last that the process may open.

    A new one has the lowest free number. The last are kept for work in hand, and for `ps` and `stop`.
    """
    limit = os.sysconf("SC_OPEN_MAX")
    return 0 < limit <= fd + min(SPARE_DESCRIPTORS, limit // 4)


class Reader:
    """Hands what arrives on a descriptor to a callback, and closes the descriptor at its end."""

    def __init__(
        self,
        fd: int,
        on_data: Callable[[bytes], None],
        on_end: Callable[[], None] | None = None,
        free_memory: Callable[[], None] | None = None,
    ) -> None:
        """`free_memory` is called if there is none to read into."""
        os.set_blocking(fd, False)
        self._loop = asyncio.get_running_loop()
        self._fd, self._on_data, self._on_end, self._free_memory = fd, on_data, on_end, free_memory
        self._resting: asyncio.TimerHandle | None = None
        self._is_paused = False
        self._loop.add_reader(fd, self._read)

    def rest(self, seconds: float) -> None:
        """Stops reading for a moment, so that a flood slows its writer and nobody else."""
        if self._fd >= 0 and not self._resting:
            self._loop.remove_reader(self._fd)
            self._resting = self._loop.call_later(seconds, self.wake)

    def wake(self) -> None:
        """Ends a rest, if it is taking one."""
        if self._fd >= 0 and self._resting:
            self._resting.cancel()
            self._resting = None
            if not self._is_paused:
                self.resume()

    def pause(self) -> None:
        self._is_paused = True
        if self._fd >= 0:
            self._loop.remove_reader(self._fd)

    def resume(self) -> None:
        self._is_paused = False
        if self._fd >= 0 and not self._resting:
            self._loop.add_reader(self._fd, self._read)

    def read_what_is_left(self) -> None:
        for _ in range(_MOST_READS_AT_EXIT):
            if self._fd < 0 or not self._read():
                return

    def close(self) -> None:
        if self._fd >= 0:
            if self._resting:
                self._resting.cancel()
            self._loop.remove_reader(self._fd)
            os.close(self._fd)
            self._fd = -1

    def _read(self, size: int = READ_SIZE) -> bool:
        try:
            data = os.read(self._fd, size)
        except BlockingIOError:
            return False
        except MemoryError:
            if self._free_memory:
                self._free_memory()
            if size > _LEAST_READ:
                return self._read(_LEAST_READ)
            self.rest(_NO_MEMORY_SECONDS)  # or the loop would spin
            return False
        except OSError:
            data = b""
        if data:
            self._on_data(data)
            return True
        self.close()
        if self._on_end:
            self._on_end()
        return False


class Writer:
    """Writes to a descriptor without ever waiting.

    The other side is given up if it reads nothing for too long, or falls too far behind.
    """

    def __init__(self, fd: int, on_broken: Callable[[], None], stall_seconds: float | None = STALL_SECONDS) -> None:
        os.set_blocking(fd, False)
        self._loop = asyncio.get_running_loop()
        self._fd, self._on_broken = fd, on_broken
        self._stall_seconds = stall_seconds
        self._is_waiting = self._closes_when_sent = False
        self._chunks: deque[memoryview | Iterator[bytes | memoryview]] = deque()
        self._buffered = 0
        self._unread = 0
        """How much of that has yet to come from iterators, and so takes no memory."""
        self._sent = 0
        self._watch: asyncio.TimerHandle | None = None
        self._progress = asyncio.Event()

    def write(self, data: bytes | memoryview) -> None:
        if self._fd < 0:
            return
        self._chunks.append(memoryview(data))
        self._buffered += len(data)
        if self._buffered - self._unread > MAX_BUFFERED:
            self._break()
        elif not self._is_waiting:
            self._flush()

    def write_pieces(self, pieces: Iterator[bytes | memoryview], size: int) -> None:
        """Writes `size` bytes, which are taken from `pieces` only as the other side reads."""
        if self._fd >= 0:
            self._chunks.append(pieces)
            self._buffered += size
            self._unread += size
            if not self._is_waiting:
                self._flush()

    async def drained(self, to: int = HIGH_WATER) -> None:
        """Waits until at most `to` bytes are still to be written."""
        while self._buffered > to:
            self._progress.clear()
            await self._progress.wait()

    def close_when_sent(self) -> None:
        self._closes_when_sent = True
        if not self._chunks:
            self.close()

    def close(self) -> None:
        if self._fd >= 0:
            self._stop_watching()
            os.close(self._fd)
            self._fd = -1
            self._chunks.clear()
            self._buffered = self._unread = 0
            self._progress.set()

    def _flush(self) -> None:
        while self._chunks:
            chunk = self._chunks[0]
            try:
                if not isinstance(chunk, memoryview):
                    if (piece := next(chunk, None)) is None:
                        self._chunks.popleft()
                        continue
                    self._unread -= len(piece)
                    self._chunks.appendleft(memoryview(piece))
                    break  # until the next round of the loop, or a quick reader would keep it to itself
                count = os.write(self._fd, chunk)
            except BlockingIOError:
                break
            except OSError:
                self._break()
                return
            self._buffered -= count
            self._sent += count
            if count < len(chunk):
                self._chunks[0] = chunk[count:]
                break
            self._chunks.popleft()
        self._progress.set()
        if not self._chunks:
            self._stop_watching()
            if self._closes_when_sent:
                self.close()
        elif not self._is_waiting:
            self._is_waiting = True
            self._loop.add_writer(self._fd, self._flush)
            self._check_progress(-1)

    def _check_progress(self, sent_before: int) -> None:
        if self._sent == sent_before:
            self._break()
        elif self._stall_seconds:
            self._watch = self._loop.call_later(self._stall_seconds, self._check_progress, self._sent)

    def _stop_watching(self) -> None:
        if self._watch:
            self._watch.cancel()
        if self._is_waiting:
            self._is_waiting = False
            self._loop.remove_writer(self._fd)

    def _break(self) -> None:
        self.close()
        self._loop.call_soon(self._on_broken)
