"""The built-in roll-out methods by name, and the selection of built-in and user-defined methods."""

from collections.abc import Sequence

from knockon.data import Network
from knockon.data.options import check_options_unset
from knockon.errors import InputError
from knockon.estimators.registry import select_functions
from knockon.rollouts.auto.method import Auto
from knockon.rollouts.base import Method
from knockon.rollouts.baselines import HorvitzThompson, estimate_difference_in_means, estimate_polyfit
from knockon.rollouts.event_study import estimate_event_study
from knockon.rollouts.message_passing import MessagePassing, first_order

type MethodSelection = str | Method | Sequence[str | Method]

METHODS: dict[str, Method] = {
    "auto": Auto(),
    "fo-cmp": MessagePassing(first_order, moments=1),
    "ho-cmp": MessagePassing(),
    "difference-in-means": estimate_difference_in_means,
    "horvitz-thompson": HorvitzThompson(),
    "polyfit": estimate_polyfit,
    "event-study": estimate_event_study,
}


def select_methods(
    selection: MethodSelection | None,
    season: int | None = None,
    network: Network | None = None,
    shares: Sequence[float] | None = None,
) -> dict[str, Method]:
    """Return the selected methods by name, with their options set.

    Args:
        selection: Names or functions. None selects every built-in method.
        season: The length of a cycle, for "auto".
        network: The network, for "auto".
        shares: The treatment probabilities, for "horvitz-thompson".

    Raises:
        InputError: If `network` or a non-zero `season` is given, and "auto" is not selected.
    """
    configured_methods: dict[str, Method] = {
        "auto": Auto(season, network),
        "horvitz-thompson": HorvitzThompson(shares),
    }
    methods = select_functions(selection, METHODS | configured_methods, "method")
    if "auto" not in methods:
        if network is not None:
            raise InputError(
                "Only `method='auto'` uses a network, such as `edges`. Omit the network, or add that method."
            )
        # The other methods assume no cycle, which is what season=0 states.
        if season != 0:
            check_options_unset("any method but auto", season=season)
    return methods
