from pathlib import Path

REPOSITORY_ROOT = Path(__file__).parents[2]
CASE_DIRECTORY = REPOSITORY_ROOT / "tests/fixtures/cases"
TWIN_DIRECTORY = REPOSITORY_ROOT / "tests/fixtures/twins"
REAL_DATA_DIRECTORY = REPOSITORY_ROOT.parent / "shared/data"
