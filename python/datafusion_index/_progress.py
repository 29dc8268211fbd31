"""The progress of a long index statement, in a terminal or a notebook."""

import html
import shutil
import sys
import time
from typing import Any, Protocol

#: A statement that finishes within this time shows nothing.
QUIET_SECONDS = 0.5


class _Bar(Protocol):
    def draw(self, index: str, fraction: float, seconds: float) -> None: ...
    def clear(self) -> None: ...


class _TerminalBar:
    def __init__(self) -> None:
        self._width = max(shutil.get_terminal_size().columns - 1, 20)

    def draw(self, index: str, fraction: float, seconds: float) -> None:
        label, figures = f"{index[: self._width // 3]} ", f" {fraction:4.0%} {seconds:.0f}s"
        room = max(self._width - len(label) - len(figures) - 2, 0)
        print(f"\r{label}[{'=' * int(room * fraction):{room}}]{figures}", end="", file=sys.stderr, flush=True)

    def clear(self) -> None:
        print(f"\r{' ' * self._width}\r", end="", file=sys.stderr, flush=True)


class _NotebookBar:
    def __init__(self, display: Any) -> None:
        self._output = display.display({"text/plain": ""}, raw=True, display_id=True)
        self._shown = ""

    def draw(self, index: str, fraction: float, seconds: float) -> None:
        figures = f"{fraction:.0%} {seconds:.0f}s"
        if figures != self._shown:
            self._shown = figures
            markup = f'{html.escape(index)} <progress value="{fraction:.2f}"></progress> {figures}'
            self._output.update({"text/plain": f"{index} {figures}", "text/html": markup}, raw=True)

    def clear(self) -> None:
        self._output.update({"text/plain": ""}, raw=True)


def _open_bar() -> _Bar | None:
    # If IPython has not been imported, this is no notebook.
    ipython = sys.modules.get("IPython")
    if ipython and hasattr(ipython.get_ipython(), "kernel"):
        return _NotebookBar(sys.modules["IPython.display"])
    return _TerminalBar() if sys.stderr and sys.stderr.isatty() else None


class Progress:
    """The progress bar of one statement."""

    def __init__(self) -> None:
        self._started = time.monotonic()
        self._bar: _Bar | None = None

    def show(self, index: str, fraction: float) -> None:
        seconds = time.monotonic() - self._started
        if seconds >= QUIET_SECONDS:
            self._bar = self._bar or _open_bar()
            if self._bar:
                self._bar.draw(index, fraction, seconds)

    def clear(self) -> None:
        if self._bar:
            self._bar.clear()
