"""Progress bars on standard error. They are shown only if it is a terminal."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.markup import escape
from rich.progress import Progress

from knockon.runtime.parallel import raise_if_cancelled

console = Console(stderr=True)
_progress = Progress(console=console, transient=True, redirect_stdout=False, disable=not console.is_terminal)
_lock = threading.Lock()


@contextmanager
def show_progress(description: str, total: int) -> Iterator[Callable[[int], None]]:
    """Show a bar of `total` steps, and yield the function that advances it. This is thread-safe."""
    with _lock:
        task_id = _progress.add_task(escape(description), total=total)
        _progress.start()

    def advance(step_count: int) -> None:
        raise_if_cancelled()
        _progress.advance(task_id, step_count)

    try:
        yield advance
    finally:
        with _lock:
            _progress.remove_task(task_id)
            if not _progress.tasks and not _progress.disable:
                _progress.stop()
