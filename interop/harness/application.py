"""A program that works in the background, and that a check may kill."""

import signal
import subprocess
from typing import Self

from harness.waiting import DEADLINE_SECONDS


class Application:
    """Is killed at the end of a `with` block. pytest shows its standard error on a failure."""

    def __init__(self, *command: object) -> None:
        self._command = [str(word) for word in command]
        self._process = self._spawn()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._kill()

    @property
    def pid(self) -> int:
        return self._process.pid

    def stop(self) -> None:
        self._process.terminate()
        self._process.wait(DEADLINE_SECONDS)

    def restart(self) -> None:
        """Sends SIGKILL first, unless the program has exited."""
        self._kill()
        self._process = self._spawn()

    def pause(self) -> None:
        self._process.send_signal(signal.SIGSTOP)

    def resume(self) -> None:
        self._process.send_signal(signal.SIGCONT)

    def exit_status(self) -> int | None:
        return self._process.poll()

    def _spawn(self) -> subprocess.Popen[bytes]:
        return subprocess.Popen(self._command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)

    def _kill(self) -> None:
        self._process.kill()
        self._process.wait()
