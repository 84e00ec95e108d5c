"""Evaluation of a condition such as `age >= 10 and sex != 'm'`, without executing it.

Python's parser builds the syntax tree, and `_Evaluator` interprets a fixed subset of it. The logic is
three-valued, as in SQL: a comparison with a missing cell is unknown (NaN), and so is its negation.
"""

import ast
import operator
import re
from collections.abc import Iterable
from functools import reduce
from itertools import chain, pairwise
from typing import TypeIs

import numpy as np

from knockon.data import Network
from knockon.data.columns import find_column, format_suggestion
from knockon.errors import InputError
from knockon.estimands.operands import (
    BinaryOperator,
    Column,
    Operand,
    apply_to_numbers,
    compare_equal,
    compare_order,
    find_missing,
    to_numbers,
)
from knockon.numerics.arrays import Floats

MAX_EXPRESSION_LENGTH = 100_000
MAX_NESTING_DEPTH = 150
MAX_DISPLAYED_LENGTH = 200  # of an expression in an error message
MAX_LITERAL_MAGNITUDE = 1e308  # a larger integer would overflow a float

TOKEN_PATTERN = re.compile(
    r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"  # a label
    |`(?P<quoted>[^`]+)`
    |(?<![\w.])(?!(?:and|or|not|in|True|False)\b|inclusive\s*=[^=])(?P<bare>[^\W\d]\w*)
    |[&|\#\r\n]""",
    re.VERBOSE,
)
# As in pandas, & and | bind like `and` and `or`. A # becomes a syntax error rather than a comment.
TOKEN_REPLACEMENTS = {"&": " and ", "|": " or ", "#": "?", "\r": " ", "\n": " "}

ARITHMETIC_OPERATORS: dict[type[ast.AST], BinaryOperator] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
}
INEQUALITY_OPERATORS: dict[type[ast.AST], BinaryOperator] = {
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
# The two comparisons of `between`, for each value of its keyword `inclusive`.
BETWEEN_OPERATORS = {
    "both": (ast.LtE(), ast.LtE()),
    "left": (ast.LtE(), ast.Lt()),
    "right": (ast.Lt(), ast.LtE()),
    "neither": (ast.Lt(), ast.Lt()),
}
SYNTAX_HELP = (
    "It may use only columns, degree, numbers, labels in quotes, arithmetic, abs(), comparisons such as <, "
    "in, and, or, not, .isin(), .between(), .isna() and .notna(). Put an unusual column name in backticks."
)


def list_identifiers(expression: str | None) -> list[str]:
    """List the distinct identifiers in `expression` that may name columns, in sorted order."""
    return sorted({quoted or bare for quoted, bare in TOKEN_PATTERN.findall(expression or "")} - {""})


def evaluate_condition(expression: str, network: Network, role: str) -> Floats:
    """Evaluate a condition on the baseline columns and `degree`.

    Args:
        expression: The condition.
        network: The units and their ties.
        role: What error messages call the expression, such as "population".

    Returns:
        One where the condition is true, zero where it is false and NaN where it is unknown, shape (N,).

    Raises:
        InputError: For unsupported syntax, an unknown column or label, or a result that is not boolean.
    """
    excerpt = expression
    if len(expression) > MAX_DISPLAYED_LENGTH:
        excerpt = f"{expression[:MAX_DISPLAYED_LENGTH]}..."
    try:
        tree, identifiers = _parse_expression(expression)
        with np.errstate(all="ignore"):
            truth_values = to_numbers(_Evaluator(network, identifiers).visit(tree))
    except InputError as error:
        raise InputError(f"Cannot evaluate the {role} {excerpt!r}. {error}") from error
    if not truth_values.ndim or not np.isin(truth_values[~np.isnan(truth_values)], (0, 1)).all():
        raise InputError(f"The {role} {excerpt!r} must be true or false for each unit.")
    return truth_values


def _parse_expression(expression: str) -> tuple[ast.expr, dict[str, str]]:
    """Parse `expression` with placeholders for its identifiers, so that a column may be named `class`.

    Returns:
        The syntax tree, and the identifier that each placeholder replaces.
    """
    if len(expression) > MAX_EXPRESSION_LENGTH:
        raise InputError(f"It is longer than {MAX_EXPRESSION_LENGTH:,} characters.")
    placeholders = {identifier: f"_{index}" for index, identifier in enumerate(list_identifiers(expression))}

    def translate_token(token: re.Match[str]) -> str:
        if identifier := token["quoted"] or token["bare"]:
            return f" {placeholders[identifier]} "
        return TOKEN_REPLACEMENTS.get(token[0], token[0])

    try:
        tree = ast.parse(TOKEN_PATTERN.sub(translate_token, expression).strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise InputError(SYNTAX_HELP) from error
    _check_nesting_depth(tree)
    return tree, {placeholder: identifier for identifier, placeholder in placeholders.items()}


def _check_nesting_depth(tree: ast.expr) -> None:
    nodes: list[ast.AST] = [tree]
    for _ in range(MAX_NESTING_DEPTH):
        nodes = [child for node in nodes for child in ast.iter_child_nodes(node)]
    if nodes:
        raise InputError(f"It is nested more than {MAX_NESTING_DEPTH} levels deep.")


class _Evaluator:
    """Interprets a syntax tree on a network's columns. `identifiers` maps its placeholders to names."""

    def __init__(self, network: Network, identifiers: dict[str, str]) -> None:
        self._network = network
        self._identifiers = identifiers
        self._column_cache: dict[str, Operand] = {}

    def visit(self, node: ast.expr) -> Operand:
        """Return the value of `node`, or raise InputError if its syntax is not supported."""
        match node:
            case ast.Constant(str() as label):
                return label
            case ast.Constant(int() | float() as number) if abs(number) < MAX_LITERAL_MAGNITUDE:
                # int() converts True and False to numbers.
                return int(number) if isinstance(number, int) else number
            case ast.Name(placeholder) if placeholder in self._identifiers:
                return self._get_column(self._identifiers[placeholder])
            case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
                factor = -1 if isinstance(sign, ast.USub) else 1
                return _unwrap_scalar(self._visit_numbers(operand) * factor)
            case ast.BinOp(left, op, right) if type(op) in ARITHMETIC_OPERATORS:
                function = ARITHMETIC_OPERATORS[type(op)]
                result = apply_to_numbers(function, self._visit_numbers(left), self._visit_numbers(right))
                return _unwrap_scalar(result)
            case ast.UnaryOp(ast.Not() | ast.Invert(), operand):
                return 1 - self._visit_truth_values(operand)
            case ast.BoolOp(ast.And(), terms):
                return _reduce_and(map(self._visit_truth_values, terms))
            case ast.BoolOp(ast.Or(), terms):
                return _reduce_or(map(self._visit_truth_values, terms))
            case ast.Compare(left, ops, comparators):
                return self._compare_chain([left, *comparators], ops)
            case ast.Call(ast.Name(placeholder), [operand], []) if (
                self._identifiers.get(placeholder) == "abs"
            ):
                return _unwrap_scalar(abs(self._visit_numbers(operand)))
            case ast.Call(ast.Attribute(receiver, method), arguments, keywords):
                return self._call_method(receiver, method, arguments, keywords)
        raise InputError(SYNTAX_HELP)

    def _visit_numbers(self, node: ast.expr) -> Floats:
        return to_numbers(self.visit(node))

    def _visit_truth_values(self, node: ast.expr) -> Floats:
        """Evaluate `node`, and map every nonzero number to one. NaN is preserved."""
        return abs(np.sign(self._visit_numbers(node)))

    def _visit_list(self, node: ast.List | ast.Tuple | ast.Set) -> list[Operand]:
        items: list[Operand] = []
        for item in map(self.visit, node.elts):
            if not isinstance(item, str | int | float):
                raise InputError("A list may hold only numbers and labels in quotes.")
            items.append(item)
        return items

    def _get_column(self, name: str) -> Operand:
        if name not in self._column_cache:
            self._column_cache[name] = self._load_column(name)
        return self._column_cache[name]

    def _load_column(self, name: str) -> Operand:
        network = self._network
        if column_name := network.find_input_column(name):
            return Column(network.units[column_name])
        if find_column(name, ["degree"]):
            return network.degree.astype(float)
        raise InputError(
            f"There is no baseline column {name!r}. {format_suggestion(name, [*network.units, 'degree'])} "
            "Labels need quotes, and the ids, the treatment and the outcome cannot be used."
        )

    def _compare_chain(self, nodes: list[ast.expr], ops: Iterable[ast.cmpop]) -> Floats:
        """Evaluate a chained comparison such as `9 < age <= 11`."""
        operands = (self._visit_list(node) if _is_list_literal(node) else self.visit(node) for node in nodes)
        return _reduce_and(
            _compare_operands(op, left, right)
            for op, (left, right) in zip(ops, pairwise(operands), strict=True)
        )

    def _call_method(
        self, receiver: ast.expr, method: str, arguments: list[ast.expr], keywords: list[ast.keyword]
    ) -> Floats:
        """Evaluate one of the supported `pandas.Series` methods."""
        match method, arguments, keywords:
            case "isna" | "isnull", [], []:
                return find_missing(self.visit(receiver))
            case "notna" | "notnull", [], []:
                return 1 - find_missing(self.visit(receiver))
            case "isin", [items], []:
                return self._compare_chain([receiver, items], [ast.In()])
            case "between", [low, high], []:
                return self._compare_chain([low, receiver, high], BETWEEN_OPERATORS["both"])
            case "between", [low, high], [ast.keyword("inclusive", ast.Constant(str() as inclusive))]:
                if inclusive in BETWEEN_OPERATORS:
                    return self._compare_chain([low, receiver, high], BETWEEN_OPERATORS[inclusive])
        raise InputError(SYNTAX_HELP)


def _is_list_literal(node: ast.expr) -> TypeIs[ast.List | ast.Tuple | ast.Set]:
    return isinstance(node, ast.List | ast.Tuple | ast.Set)


def _unwrap_scalar(numbers: Floats) -> Floats | float:
    """Convert a zero-dimensional array to a float, so that a constant such as -1 remains a literal."""
    return numbers if numbers.ndim else float(numbers)


def _compare_operands(op: ast.cmpop, left: Operand | list[Operand], right: Operand | list[Operand]) -> Floats:
    """Evaluate one comparison. As in pandas, `==` with a list is the same as `in`."""
    if isinstance(left, list):
        raise InputError(SYNTAX_HELP)
    if isinstance(right, list) and isinstance(op, ast.In | ast.NotIn | ast.Eq | ast.NotEq):
        # The result for an empty list.
        no_matches = np.where(find_missing(left), np.nan, 0)
        matches = _reduce_or(chain([no_matches], (compare_equal(left, item) for item in right)))
    elif isinstance(right, list) or isinstance(op, ast.In | ast.NotIn | ast.Is | ast.IsNot):
        raise InputError("`in` compares a column with a list, as in city in ['Lima', 'Cusco'].")
    elif isinstance(op, ast.Eq | ast.NotEq):
        matches = compare_equal(left, right)
    else:
        return compare_order(INEQUALITY_OPERATORS[type(op)], left, right)
    return 1 - matches if isinstance(op, ast.NotEq | ast.NotIn) else matches


def _reduce_and(terms: Iterable[Floats]) -> Floats:
    """Three-valued conjunction: false if any term is false, and otherwise unknown if any is unknown."""
    return reduce(lambda left, right: np.where((left == 0) | (right == 0), 0, left * right), terms)


def _reduce_or(terms: Iterable[Floats]) -> Floats:
    """Three-valued disjunction, by De Morgan's law."""
    return 1 - _reduce_and(1 - term for term in terms)
