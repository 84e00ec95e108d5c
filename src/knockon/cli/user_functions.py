"""Loading the function that an option names as FILE.py:NAME."""

import inspect
import runpy
import sys
import traceback
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

from knockon.errors import FunctionError, InputError


def resolve_function(text: str) -> Callable[..., Any] | str:
    """Return the function that `text` names as FILE.py:NAME, or else `text` itself."""
    path, _, name = text.rpartition(":")
    if not path.endswith(".py"):
        return text
    sys.path.append(str(Path(path).resolve().parent))  # so that it can import the files beside it
    run_file = _wrap_user_errors(runpy.run_path, path)
    function = run_file(path, {"print": _print_to_stderr}).get(name)
    if not callable(function):
        raise InputError(f"{path} has no function {name!r}.")
    return _wrap_user_errors(function, path)


def _print_to_stderr(*values: object, **options: Any) -> None:
    """Replace `print` in the user's file, as standard output is reserved for the result."""
    options.setdefault("file", sys.stderr)
    print(*values, **options)


def _wrap_user_errors(function: Callable[..., Any], path: str) -> Callable[..., Any]:
    """Return `function`, with each exception converted to a `FunctionError` that names its line in `path`."""

    @wraps(function)
    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        try:
            result = function(*arguments, **keywords)
            return list(result) if inspect.isgenerator(result) else result
        except Exception as error:
            frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path]
            location = f"{path}, line {frames[-1].lineno}" if frames else path
            raise FunctionError(f"{location}: {type(error).__name__}: {error}") from error

    return wrapper
