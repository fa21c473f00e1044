"""Progress on standard error, for work that outlasts a user's patience."""

import os
import sys
import threading
import time
from typing import Self

PATIENCE_SECONDS = 1.5
LOG_INTERVAL_SECONDS = 10.0


def bar(share: float, width: int = 20) -> str:
    return f"[{'#' * round(share * width):-<{width}}]"


class Progress:
    """Reports `task`, and the latest `detail`, for as long as its block runs. Quick blocks stay silent."""

    def __init__(self, task: str):
        self.task = task
        self.detail = ""
        self._finished = threading.Event()
        self._thread = threading.Thread(target=self._report, daemon=True)

    def __enter__(self) -> Self:
        if os.environ.get("PGMJAX_PROGRESS") != "0":
            self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._finished.set()
        if self._thread.is_alive():
            self._thread.join()

    def _report(self) -> None:
        started = time.monotonic()
        if self._finished.wait(PATIENCE_SECONDS):
            return
        # A terminal gets one line that is redrawn and then erased; a log gets a line now and then.
        terminal = sys.stderr.isatty()
        erase, end, interval = ("\r\033[K", "", 0.25) if terminal else ("", "\n", LOG_INTERVAL_SECONDS)
        while True:
            line = f"pgmjax: {self.task} {self.detail}".rstrip()
            print(f"{erase}{line} ({time.monotonic() - started:.0f} s)", end=end, file=sys.stderr, flush=True)
            if self._finished.wait(interval):
                print(erase, end="", file=sys.stderr, flush=True)
                return
