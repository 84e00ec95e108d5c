"""The options for running a command and for its output."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter, validators

from knockon.cli.flags import substitute_flags

if TYPE_CHECKING:
    from knockon.reporting.result import Result

MAX_HEADING_LINES = 3  # with --json; later lines would repeat the rows

OutputPath = Annotated[Path, Parameter(name=["--output", "-o"])]
OptionalOutputPath = Annotated[Path | None, Parameter(name=["--output", "-o"])]


@Parameter(name="*", group="Running")
@dataclass(frozen=True, kw_only=True)
class RunOptions:
    seed: Annotated[int | None, Parameter(validator=validators.Number(gte=0))] = None
    "Repeat a run exactly. Without it, every run draws afresh."
    jobs: int | None = None
    "The number of workers; by default one per core, up to 8. It never changes the result."
    json: bool = False
    "Print a list of rows as JSON, and nothing else, on standard output."

    def print_result(self, result: "Result", output_path: Path | None = None) -> None:
        from knockon.reporting.result import to_json

        if self.json:
            notes = filter(None, [*result.format_heading()[:MAX_HEADING_LINES], *result.format_footnotes()])
            print(substitute_flags("\n".join(notes)), file=sys.stderr)
            print(to_json(result.tidy()).rstrip())
        else:
            print(substitute_flags(result.summary()))
        if output_path:
            print(f"Wrote {output_path}", file=sys.stderr)
