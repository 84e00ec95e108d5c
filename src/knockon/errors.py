"""Exceptions for invalid input. The command prints them and exits with status 2."""


class InputError(ValueError):
    """The data, an option or a file is invalid."""


class DesignError(InputError):
    """The observed assignment contradicts the stated design."""


class FunctionError(InputError):
    """A user-defined function raised an exception."""


def check_minimum(minimum: int, **options: int | None) -> None:
    """Raise InputError if a value in `options` is below `minimum`."""
    for name, value in options.items():
        if value is not None and value < minimum:
            raise InputError(f"`{name}` must be at least {minimum}, not {value}.")
