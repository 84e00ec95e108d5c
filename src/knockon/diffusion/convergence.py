"""Passes a solver's non-convergence to the enclosing fit, which records it as a caveat."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_messages: ContextVar[list[str]] = ContextVar("nonconvergence_messages")


@contextmanager
def collect_nonconvergence() -> Iterator[list[str]]:
    """Yield a list that receives each distinct message that this thread reports within the context."""
    messages: list[str] = []
    with _messages.set(messages):
        yield messages


def report_nonconvergence(solver: str, consequence: str) -> None:
    """Record that a solver did not converge. Outside `collect_nonconvergence`, issue a RuntimeWarning.

    Args:
        solver: The subject of "... did not converge".
        consequence: The clause that follows "so".
    """
    message = f"{solver} did not converge, so {consequence}."
    messages = _messages.get(None)
    if messages is None:
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    elif message not in messages:
        messages.append(message)
