"""Results that are saved as JSON rows with an SVG plot or a self-contained HTML page."""

from collections.abc import Sequence
from importlib.metadata import version
from typing import Any, ClassVar

from knockon.reporting.result import StoredResult, format_number, format_percent, to_json
from knockon.reporting.saving import DirectoryResult


class SvgResult(StoredResult, DirectoryResult):
    """A result that is saved as `<stem>.json`, with its rows, and `<stem>.svg`, with its plot."""

    stem: ClassVar[str]

    @classmethod
    def list_file_names(cls) -> Sequence[str]:
        return f"{cls.stem}.json", f"{cls.stem}.svg"

    def render_files(self) -> Sequence[bytes]:
        from knockon.reporting.plots import to_svg

        return to_json(self._rows).encode(), to_svg(self.plot())


class HtmlResult(StoredResult, DirectoryResult):
    """A result that is saved as `<stem>.json`, with its rows, and `<stem>.html`, with its report.

    The report's template is `<package>/<stem>.html.jinja`, which extends `reporting/page.html.jinja`.
    """

    package: ClassVar[str]
    stem: ClassVar[str]

    def report(self) -> str:
        """Return the report as one self-contained HTML page."""
        return render_template(f"{self.package}/{self.stem}.html.jinja", result=self)

    @classmethod
    def list_file_names(cls) -> Sequence[str]:
        return f"{cls.stem}.json", f"{cls.stem}.html"

    def render_files(self) -> Sequence[bytes]:
        return to_json(self._rows).encode(), self.report().encode()


def render_template(template_path: str, **variables: Any) -> str:
    """Render the Jinja template at `template_path`, relative to the package, escaping every variable."""
    import jinja2

    from knockon.reporting.plots import to_data_uri

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("knockon", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(number=format_number, percent=format_percent, image=to_data_uri)
    return environment.get_template(template_path).render(version=version("knockon"), **variables)
