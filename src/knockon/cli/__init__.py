"""The `knockon` command: argument parsing and printing only."""

import atexit
import gc
import logging
import sys
from collections.abc import Sequence

from cyclopts import CycloptsError, UnusedCliTokensError

from knockon.cli.app import app
from knockon.cli.commands import analysis, simulation, twins  # noqa: F401 (they register their commands)
from knockon.cli.flags import substitute_flags
from knockon.errors import InputError

INPUT_ERROR_STATUS = 2
INTERRUPTED_STATUS = 130


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(substitute_flags(record.getMessage()), file=sys.stderr)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status. Bad input gives one message on standard error."""
    # Garbage collection over the libraries' objects, at import and at exit, would slow every short command.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    handler = _StderrHandler()
    logger = logging.getLogger("knockon")
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        app(arguments, exit_on_error=False, print_error=False, result_action="return_value")
    except UnusedCliTokensError as error:
        return _report_error(f"{error} Write a list with commas and no spaces, as A,B.")
    except (CycloptsError, InputError, OSError) as error:
        return _report_error(str(error))
    except MemoryError:
        return _report_error("There is not enough memory for this. Try fewer --jobs, or less data.")
    except KeyboardInterrupt:
        return INTERRUPTED_STATUS
    finally:
        logger.removeHandler(handler)
    return 0


def _report_error(message: str) -> int:
    print(f"knockon: {substitute_flags(message)}", file=sys.stderr)
    return INPUT_ERROR_STATUS
