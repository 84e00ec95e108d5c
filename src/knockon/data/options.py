"""Rejecting options that would have no effect."""

from knockon.errors import InputError


def check_options_unset(context: str, **options: object) -> None:
    """Raise an `InputError` if any of `options` is neither None, False nor an empty list or tuple.

    Args:
        context: Completes "... does not apply to", and may go on to give advice.
        **options: The values to check, by parameter name.
    """
    for name, value in options.items():
        is_empty_sequence = isinstance(value, list | tuple) and not value
        if not (value is None or value is False or is_empty_sequence):
            raise InputError(f"`{name}` does not apply to {context}.")
