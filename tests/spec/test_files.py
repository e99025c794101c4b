import gzip

import pytest

from boxrl import files
from boxrl.errors import BoxRLError
from boxrl.files import read_file

PACKED = gzip.compress(b"packed" * 100)


def test_the_packed_copy_is_read_only_when_the_plain_one_is_absent(tmp_path):
    (tmp_path / "a b.txt.gz").write_bytes(PACKED)
    assert read_file(tmp_path / "a b.txt") == b"packed" * 100
    (tmp_path / "a b.txt").write_bytes(b"plain")
    assert read_file(tmp_path / "a b.txt") == b"plain"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (gzip.compress(b""), "is empty"),
        (PACKED[:-9], "cut short"),
        (PACKED[:-8] + bytes(8), "damaged"),
        (PACKED[:10] + b"\xff" * 30, "damaged"),
    ],
    ids=range(5),
)
def test_bad_content(tmp_path, content, message):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(BoxRLError, match=f"file: .*{message}"):
        read_file(tmp_path / "file")


@pytest.mark.parametrize(
    ("name", "message"), [("absent", "no such file"), ("", "directory"), ("a\0", "file name")]
)
def test_bad_paths(tmp_path, name, message):
    with pytest.raises(BoxRLError, match=message):
        read_file(tmp_path / name)


def test_limits(tmp_path, monkeypatch):
    (tmp_path / "bomb").write_bytes(gzip.compress(bytes(2**20)))
    assert len(read_file(tmp_path / "bomb")) == 2**20
    monkeypatch.setattr(files, "ALWAYS_UNPACKED_BYTES", 1000)
    with pytest.raises(BoxRLError, match="unpacks to more than"):
        read_file(tmp_path / "bomb")
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 100)
    with pytest.raises(BoxRLError, match="larger than the limit"):
        read_file(tmp_path / "bomb")
