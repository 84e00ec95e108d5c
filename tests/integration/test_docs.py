"""The manual's examples run, its commands parse, and its links lead somewhere."""

import inspect
import re
import runpy
import shlex

import pytest

import knockon as ko
from knockon.cli import app, main
from knockon.reporting.result import Result
from tests.support.paths import REPOSITORY_ROOT

ROOT = REPOSITORY_ROOT
PAGES = {
    str(path.relative_to(ROOT)): path.read_text() for path in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]
}


def list_code_blocks(page):
    return re.findall(r"```(\w+)\n(.*?)```", PAGES[page], re.DOTALL)


def list_commands(script):
    lines = (shlex.split(line, comments=True) for line in script.replace("\\\n", "").splitlines())
    return [arguments[1:] for arguments in lines if arguments[:1] == ["knockon"]]


@pytest.mark.parametrize("page", sorted(page for page in PAGES if "```python" in PAGES[page]))
def test_documented_examples_run(page, tmp_path, monkeypatch, capsys, minimal_training):
    """A tutorial makes its own files, so its commands run too, and must print what it shows."""
    monkeypatch.chdir(tmp_path)
    namespace = {}
    printed = []
    *_, last_python_block = (text for language, text in list_code_blocks(page) if language == "python")
    for language, text in list_code_blocks(page):
        if text == last_python_block:
            *steps, last = text.splitlines()
            exec("\n".join(steps), namespace)
            namespace["last"] = eval(last, namespace)
        elif language == "python":
            exec(text, namespace)
        elif language == "sh" and "tutorials" in page:
            assert all(main(arguments) == 0 for arguments in list_commands(text))
            printed = [line.split() for line in capsys.readouterr().out.splitlines()]
        elif "tutorials" in page:
            assert [line for line in text.splitlines() if line.split() not in printed] == []
    results = [value for value in namespace.values() if isinstance(value, Result)]
    assert results
    assert all(len(result.tidy()) for result in results)


def test_documented_commands_parse():
    documented_commands = [
        arguments
        for page in PAGES
        for language, text in list_code_blocks(page)
        if language == "sh"
        for arguments in list_commands(text)
    ]
    assert len(documented_commands) > 20
    for arguments in documented_commands:
        assert app.parse_args(arguments, exit_on_error=False)[0].__name__ == arguments[0].replace("-", "_")


def test_documentation_links_resolve():
    for page, text in PAGES.items():
        for target, anchor in re.findall(r"\]\(([^)#:]*)#?([\w-]*)\)", re.sub(r"\$[^$]*\$", "", text)):
            path = (ROOT / page).parent / target if target else ROOT / page
            assert path.exists(), (page, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
                assert anchor in [
                    re.sub(r"[^\w -]", "", heading).replace(" ", "-").lower() for heading in headings
                ]


def test_api_reference_matches_docstrings():
    script = runpy.run_path(str(REPOSITORY_ROOT / "scripts/generate_reference.py"))
    assert PAGES["docs/api.md"] == script["generate_reference"](), "Run scripts/generate_reference.py."


def test_api_reference_documents_every_parameter_of_public_functions():
    sections = {section.partition("`")[0]: section for section in PAGES["docs/api.md"].split("\n### `")}
    functions = {name: member for name, member in inspect.getmembers(ko) if inspect.isfunction(member)}
    assert len(functions) > 10
    undocumented = [
        (name, parameter)
        for name, function in functions.items()
        for parameter in inspect.signature(function).parameters
        if not re.search(rf"^- `[^`]*\b{parameter}\b[^`]*`: ", sections[name], re.MULTILINE)
    ]
    assert undocumented == []
