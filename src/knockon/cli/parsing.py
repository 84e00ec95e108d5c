"""Parsing the values of options: comma-separated lists of names, numbers and shares."""

from collections.abc import Callable

from knockon.errors import InputError


def parse_names(text: str | None) -> list[str] | None:
    if text is None:
        return None
    return [name.strip() for name in text.split(",") if name.strip()]


def parse_floats(text: str | None, flag: str) -> list[float] | None:
    return _parse_numbers(text, float, f"{flag} takes numbers")


def parse_integers(text: str | None, flag: str) -> list[int] | None:
    return _parse_numbers(text, int, f"{flag} takes whole numbers")


def _parse_numbers[T](text: str | None, convert: Callable[[str], T], requirement: str) -> list[T] | None:
    if text is None:
        return None
    try:
        return [convert(item) for item in parse_names(text) or [""]]
    except ValueError:
        raise InputError(f"{requirement}, not {text!r}.") from None


def parse_mix(text: str | None) -> dict[str, float] | None:
    """Parse conditions and their shares.

    >>> parse_mix("girl=0.7,race:black=40%")
    {'girl': 0.7, 'race:black': 0.4}
    """
    pairs = [item.rsplit("=", 1) for item in parse_names(text) or ()]
    try:
        shares = {condition.strip(): float(share.strip().replace("%", "e-2")) for condition, share in pairs}
    except ValueError:
        raise InputError(f"--mix takes conditions and their shares, as girl=0.7, not {text!r}.") from None
    if len(shares) < len(pairs):
        raise InputError(f"--mix gives one condition two shares: {text!r}.")
    return shares or None
