"""The error for an assignment outside the support of a design."""

from knockon.errors import DesignError


class ImpossibleAssignmentError(DesignError):
    """The observed assignment has probability zero under the design.

    Attributes:
        reason: A clause that states the contradiction, ending in a full stop.
        hint: Advice on the design's parameters. A design that contains another substitutes its own.
    """

    def __init__(self, reason: str, hint: str = "") -> None:
        super().__init__(reason, hint)
        self.reason = reason
        self.hint = hint

    def __str__(self) -> str:
        return f"The design could not produce this assignment: {self.reason} {self.hint}".rstrip()
