"""Generate the API reference, docs/api.md, from the signatures and docstrings of the public names.

python scripts/generate_reference.py
"""

import annotationlib
import dataclasses
import inspect
import re
import textwrap
import typing
from pathlib import Path

import knockon as ko
from knockon.reporting.result import Result

OUTPUT_PATH = Path(__file__).parents[1] / "docs/api.md"
MODULES = [ko, ko.designs, ko.worlds, ko.estimators, ko.rollouts]
INTRODUCTION = """# API reference

Generated from the docstrings by `python scripts/generate_reference.py`. In array shapes, N is the number of
units, R the number of replications and T the number of periods. Every result class has the methods of
[`Result`](#result).
"""
LIST_SECTIONS = {"Args": "Parameters", "Attributes": "Attributes", "Raises": "Raises"}
SECTION = re.compile(r"^(\w+):\n((?: {4}.*\n?)+)", re.MULTILINE)
DOCTEST = re.compile(r"^>>> (?:.+\n?)+", re.MULTILINE)


def format_docstring(docstring):
    """Convert a Google-style docstring to Markdown."""
    text = SECTION.sub(format_section, inspect.cleandoc(docstring or ""))
    return DOCTEST.sub(lambda match: f"```pycon\n{match[0].strip()}\n```\n", text).strip()


def format_section(match):
    title = match[1]
    body = textwrap.dedent(match[2])
    if title not in LIST_SECTIONS:
        return f"**{title}:** {' '.join(body.split())}\n"
    entries = (" ".join(entry.split()).partition(": ") for entry in re.split(r"\n(?=\S)", body.strip()))
    items = "".join(f"- `{name}`: {description}\n" for name, _, description in entries)
    return f"**{LIST_SECTIONS[title]}:**\n\n{items}"


def sort_set(value):
    """Return a set as a sorted list, since its own order differs between runs."""
    return sorted(value) if isinstance(value, frozenset) else value


def format_signature(name, member):
    """Return the call with its parameters and defaults, but no annotations."""
    signature = inspect.signature(member, annotation_format=annotationlib.Format.STRING)
    parameters = [
        parameter.replace(annotation=parameter.empty, default=sort_set(parameter.default))
        for parameter in signature.parameters.values()
        if parameter.name != "self" and not parameter.name.startswith("_")
    ]
    text = str(signature.replace(parameters=parameters, return_annotation=signature.empty))
    return name + re.sub(r"<function (\S+) at \w+>", r"\1", text)


def list_keyword_types(function):
    """Return the `TypedDict` that describes `**options` in `function`, after its bases."""
    annotations = annotationlib.get_annotations(function, format=annotationlib.Format.FORWARDREF)
    pending = [
        typing.get_args(hint)[0] for hint in annotations.values() if typing.get_origin(hint) is typing.Unpack
    ]
    keyword_types = []
    while pending:
        keyword_types.insert(0, pending.pop())
        pending += filter(typing.is_typeddict, keyword_types[0].__orig_bases__)
    return keyword_types


def iter_function_blocks(name, function):
    yield f"```text\n{textwrap.fill(format_signature(name, function), 110, subsequent_indent='    ')}\n```"
    yield format_docstring(function.__doc__)
    if keyword_types := list_keyword_types(function):
        links = ", ".join(f"[`{item.__name__}`](#{item.__name__.lower()})" for item in keyword_types)
        yield f"**Further keywords:** {links}."


def iter_class_blocks(name, cls):
    is_constructed_by_users = dataclasses.is_dataclass(cls) and not issubclass(cls, Result)
    if is_constructed_by_users and not inspect.isabstract(cls):
        yield f"```text\n{textwrap.fill(format_signature(name, cls), 110, subsequent_indent='    ')}\n```"
    yield format_docstring(cls.__doc__)
    yield "\n".join(iter_member_items(cls))


def iter_member_items(cls):
    """Yield a list item with the summary of each documented public method and property."""
    for name, member in vars(cls).items():
        is_method = inspect.isfunction(member) or isinstance(member, classmethod | staticmethod)
        is_property = isinstance(member, property) or hasattr(member, "attrname")
        if name.startswith("_") or not (is_method or is_property) or not member.__doc__:
            continue
        label = format_signature(name, getattr(cls, name)) if is_method else name
        summary = inspect.cleandoc(member.__doc__).partition("\n\n")[0]
        yield f"- `{label}`: {' '.join(summary.split())}"


def iter_blocks():
    yield INTRODUCTION.strip()
    shared_types = {Result: None}
    documented = set()
    for module in MODULES:
        yield f"## `{module.__name__}`"
        members = {name: getattr(module, name) for name in sorted(module.__all__)}
        for is_kind, iter_member_blocks in (
            (inspect.isfunction, iter_function_blocks),
            (inspect.isclass, iter_class_blocks),
        ):
            for name, member in members.items():
                if is_kind(member) and member not in documented:
                    documented.add(member)
                    yield f"### `{name}`"
                    yield from iter_member_blocks(name, member)
        for function in filter(inspect.isfunction, members.values()):
            shared_types |= dict.fromkeys(list_keyword_types(function))
    yield "## Shared types"
    for cls in shared_types:
        if cls not in documented:
            yield f"### `{cls.__name__}`"
            yield from iter_class_blocks(cls.__name__, cls)


def generate_reference():
    return "\n\n".join(filter(None, iter_blocks())) + "\n"


if __name__ == "__main__":
    OUTPUT_PATH.write_text(generate_reference())
