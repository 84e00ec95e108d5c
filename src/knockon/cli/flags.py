"""Messages mark Python parameters with backticks. The command shows the flags in their place."""

import ast
import dataclasses
import functools
import inspect
import re
import shlex

from knockon.cli.app import app

# Parameters whose flag has another name. An ellipsis also matches a string, which becomes the value.
RENAMED_PARAMETERS = {
    "rng": "--seed",
    "arms": "--saturations",
    "GraphCluster(size=...)": "--cluster-size",
    "TwoStage(block=...)": "--cluster-block",
    "TwoStage(inner=Complete(block=...))": "--block",
    "TwoStage(inner=Cluster(cluster=...))": "--inner-cluster",
    "regress(cluster=...)": "--cluster-errors",
}

# Quoted text is the user's, such as a column name. It is matched first, so that it is never rewritten.
_QUOTED_OR_MARKED = re.compile(r"""(?<!\w)'[^'\n]*'(?!\w)|"[^"\n]*"|`(?P<code>[^`\n]+)`""")
_STRING_LITERAL = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")


def format_flag(parameter: str) -> str:
    return f"--{parameter.replace('_', '-')}"


def substitute_flags(message: str) -> str:
    """Replace each marked parameter, or list of keyword arguments, by the equivalent flags.

    >>> substitute_flags("`p` is required when `coins=True`. See `min_probability` and `check=False`.")
    '--p is required when --coins. See --min-probability and --no-check.'
    >>> substitute_flags("Give `design=TwoStage(arm='dose')` or `variance='hac'`, and run `estimate`.")
    'Give --design two-stage --arm dose or --variance hac, and run `estimate`.'
    """
    return _QUOTED_OR_MARKED.sub(_substitute_match, message)


def _substitute_match(match: re.Match[str]) -> str:
    code = match["code"]
    if code is None:
        return match[0]
    if flag := RENAMED_PARAMETERS.get(_STRING_LITERAL.sub("...", code)):
        values = map(ast.literal_eval, _STRING_LITERAL.findall(code))
        return shlex.join([flag, *values])
    if code.partition("=")[0] not in _list_option_names():
        return match[0]
    if code.isidentifier():
        return format_flag(code)
    try:
        return " ".join(_format_keywords(ast.parse(f"call({code})", mode="eval").body))
    except SyntaxError:
        return match[0]


def _format_keywords(call: ast.expr) -> list[str]:
    """Return the command-line tokens for the keyword arguments of `call`."""
    tokens = []
    for keyword in call.keywords if isinstance(call, ast.Call) else ():
        match keyword.value:
            case ast.Constant(value=True):
                tokens.append(format_flag(str(keyword.arg)))
            case ast.Constant(value=False):
                tokens.append(format_flag(f"no_{keyword.arg}"))
            case value:
                tokens += [format_flag(str(keyword.arg)), _format_value(value), *_format_keywords(value)]
    return tokens


def _format_value(node: ast.expr) -> str:
    match node:
        case ast.Call(func=ast.Name(id=class_name)):
            return re.sub(r"\B(?=[A-Z])", "-", class_name).lower()
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return ",".join(map(_format_value, items))
        case ast.Constant(value=str(text)):
            return shlex.quote(text)
    return ast.unparse(node)


@functools.cache
def _list_option_names() -> frozenset[str]:
    """Return the options of all commands, as Python identifiers."""
    names: set[str] = set()
    for command in filter(None, (app[name].default_command for name in app)):
        for parameter in inspect.signature(command).parameters.values():
            if dataclasses.is_dataclass(parameter.default):
                names.update(field.name for field in dataclasses.fields(parameter.default))
            elif parameter.kind is parameter.KEYWORD_ONLY:
                names.add(parameter.name)
    return frozenset(names)
