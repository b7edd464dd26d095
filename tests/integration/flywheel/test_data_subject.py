"""Tests of physical deletion from an embedded store that no server has open."""

from surtitle.app.flywheel_wiring import create_flywheel_service
from surtitle.flywheel.data_subject import DataSubject, delete_subject_rows
from surtitle.ipc.store import SharedStore
from surtitle.settings import Settings

ERASED_WORD = "zebra"


def find_column_files_containing(directory, word):
    return [path for path in directory.rglob("*.bin") if word.encode() in path.read_bytes()]


def test_delete_subject_rows_removes_text_from_disk(tmp_path):
    examples_path = tmp_path / "examples.csv"
    examples_path.write_text(f"en,de,person\nA {ERASED_WORD},Ein Tier,a\nYes,Ja,b")
    settings = Settings(data_dir=tmp_path / "data")
    service = create_flywheel_service(settings, SharedStore(settings))
    service.import_examples(settings.tenant, "en>de", examples_path)
    assert find_column_files_containing(settings.data_dir, ERASED_WORD)

    with SharedStore(settings) as store:
        delete_subject_rows(store, DataSubject(settings.tenant, person="a"))

    assert find_column_files_containing(settings.data_dir, ERASED_WORD) == []
