"""Total effects of staged roll-outs, for which the network need not be known.

A method is a function from one outcome's `Series` to an `Effect`.
"""

from knockon.data.panel import Series
from knockon.rollouts.base import Effect, Method
from knockon.rollouts.estimation import rollout
from knockon.rollouts.message_passing import MessagePassing, State, first_order, higher_order
from knockon.rollouts.registry import METHODS
from knockon.rollouts.result import Rollout

__all__ = [
    "METHODS",
    "Effect",
    "MessagePassing",
    "Method",
    "Rollout",
    "Series",
    "State",
    "first_order",
    "higher_order",
    "rollout",
]
