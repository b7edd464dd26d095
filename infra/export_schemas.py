"""Writes each topic's JSON Schema to docs/schemas. Run it as `python -m infra.export_schemas`."""

import json
from pathlib import Path

from surtitle.schemas.topics import CATALOGUE

SCHEMA_DIRECTORY = Path(__file__).parents[1] / "docs" / "schemas"


def render_schema_files() -> dict[str, str]:
    """Return the content of each schema file, by file name."""
    return {
        f"{topic.name}.json": json.dumps(topic.build_json_schema(), indent=1) + "\n"
        for topic in CATALOGUE
    }


def main() -> None:
    SCHEMA_DIRECTORY.mkdir(exist_ok=True)
    for file_name, content in render_schema_files().items():
        (SCHEMA_DIRECTORY / file_name).write_text(content)


if __name__ == "__main__":
    main()
