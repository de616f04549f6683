"""Copying a home. Restoring one is in tests/manual."""

import os
import shutil

import pytest

from headrace.cli.backups import back_up
from headrace.model.errors import HeadraceError


@pytest.fixture
def original(tmp_path):
    for name in ("logs/kept", "logs/passing", "logs/locks", "locks"):
        (tmp_path / "home" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "home" / name).touch()
    return tmp_path / "home"


def test_a_file_that_is_deleted_meanwhile_is_passed_over(original, tmp_path, monkeypatch):
    copy_file = shutil.copyfile

    def late(source, *args, **options):
        (original / "logs/passing").unlink(missing_ok=True)
        os.stat(source)
        return copy_file(source, *args, **options)

    monkeypatch.setattr(shutil, "copyfile", late)
    back_up(original, copy := tmp_path / "new" / "copy")
    assert {str(it.relative_to(copy)) for it in copy.rglob("*")} == {"logs", "logs/kept", "logs/locks"}
    assert copy.stat().st_mode & 0o777 == 0o700


def test_a_backup_that_cannot_be_whole_leaves_nothing(original, tmp_path):
    for target, cause in ((tmp_path, "exists"), (original / "copy", "inside the home")):
        with pytest.raises(HeadraceError, match=cause):
            back_up(original, target)
    os.mkfifo(original / "pipe")
    with pytest.raises(HeadraceError, match="pipe cannot be copied"):
        back_up(original, tmp_path / "copy")
    (original / "headrace.db").write_text("not a database")
    with pytest.raises(HeadraceError, match="db cannot be copied"):
        back_up(original, tmp_path / "copy")
    assert list(tmp_path.iterdir()) == [original]
