"""Contrasts written as linear combinations of exposure labels, such as `(d01 - d00 + d11 - d10) / 2`."""

import ast
import re
from collections.abc import Mapping, Sequence

import numpy as np

from knockon.errors import InputError
from knockon.numerics.arrays import Floats


def parse_contrast_coefficients(expression: str, labels: Sequence[str]) -> Floats:
    """Return the coefficient of each exposure in `expression`.

    Args:
        expression: Sums and differences of labels, which may be multiplied or divided by numbers.
        labels: The K exposure labels.

    Returns:
        The coefficients, shape (K,).

    Raises:
        InputError: If the expression is not such a combination, or all its coefficients are zero.

    Example:
        >>> parse_contrast_coefficients("(high + low) / 2 - none", ["none", "low", "high"])
        array([-1. ,  0.5,  0.5])
    """
    # A label need not be a Python identifier, so each is replaced by a placeholder, the longest first.
    alternatives = "|".join(map(re.escape, sorted(labels, key=len, reverse=True)))
    label_pattern = rf"(?<![\w.])({alternatives})(?![\w.])"
    source = re.sub(label_pattern, lambda match: f"_{labels.index(match[1])}", expression)
    basis_vectors = {f"_{index}": vector for index, vector in enumerate(np.eye(len(labels)))}
    try:
        coefficients = _evaluate_node(ast.parse(source.strip(), mode="eval").body, basis_vectors)
    except SyntaxError, ValueError, KeyError, TypeError, ArithmeticError, RecursionError:
        raise InputError(
            f"Cannot read the contrast {expression!r}. Give average-direct, global, or a sum of exposures "
            f"such as {labels[-1]}-{labels[0]}. The exposures are {', '.join(labels)}."
        ) from None
    if not coefficients.any():
        raise InputError(f"The terms of the contrast {expression!r} cancel.")
    return coefficients


def _evaluate_node(node: ast.expr, basis_vectors: Mapping[str, Floats]) -> Floats:
    match node:
        case ast.Name(id=placeholder):
            return basis_vectors[placeholder]
        case ast.UnaryOp(ast.USub(), operand):
            return -_evaluate_node(operand, basis_vectors)
        case ast.BinOp(left, ast.Add(), right):
            return _evaluate_node(left, basis_vectors) + _evaluate_node(right, basis_vectors)
        case ast.BinOp(left, ast.Sub(), right):
            return _evaluate_node(left, basis_vectors) - _evaluate_node(right, basis_vectors)
        case ast.BinOp(ast.Constant(factor), ast.Mult(), operand) | ast.BinOp(
            operand, ast.Mult(), ast.Constant(factor)
        ):
            return float(factor) * _evaluate_node(operand, basis_vectors)  # type: ignore[arg-type]
        case ast.BinOp(operand, ast.Div(), ast.Constant(divisor)):
            return 1 / float(divisor) * _evaluate_node(operand, basis_vectors)  # type: ignore[arg-type]
    raise ValueError(f"Unsupported syntax: {type(node).__name__}.")
