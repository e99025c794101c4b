import gzip

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from boxrl import BoxRLError
from boxrl.batching import table as module
from boxrl.batching.table import Table

ROWS = [("onnx/a.onnx", "p 1.vnnlib", 60.0), ("./b.onnx", "é.vnnlib", 0.5)]
CLEAN = "onnx/a.onnx,p 1.vnnlib,60\n./b.onnx,é.vnnlib,0.5\n"
SAVED = {
    "clean": CLEAN,
    "crlf and bom": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.strip(),
    "blank rows": "\n,,\n" + CLEAN.replace("\n", "\n \n,,\n"),
    "padded": CLEAN.replace(",", " , "),
    "quoted": '"onnx/a.onnx", "p 1.vnnlib", "60"\n"./b.onnx","é.vnnlib","5e-1"',
    "empty columns": CLEAN.replace("\n", ",,\n"),
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": CLEAN.replace(",", ";").replace("0.5", "0,5"),
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "header": "onnx,vnnlib,timeout\n" + CLEAN,
    "own headings": "Netz,Eigenschaft,Sekunden\n" + CLEAN,
    "title": "Nightly runs,,\n\nModel,Property,Seconds\n" + CLEAN,
    "comment": "# nightly\n" + CLEAN,
    "joined tables": "onnx,vnnlib,timeout\n" + CLEAN.replace("\n", "\nonnx,vnnlib,timeout\n", 1),
    "other order": "notes;Timeout (s);VNN-LIB file;model name;model path\n"
    '"two\nlines";60;p 1.vnnlib;A;onnx/a.onnx\n;0,5;é.vnnlib;B;./b.onnx',
}


def read(folder, content):
    (folder / "t.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return Table(folder / "t.csv").instances


@pytest.mark.parametrize("form", [*SAVED, "gzip"])
def test_each_way_to_save_it_reads_the_same(tmp_path, form):
    instances = read(tmp_path, SAVED.get(form) or gzip.compress(CLEAN.encode()))
    assert [(i.model, i.prop, i.timeout) for i in instances] == ROWS
    assert not any(i.fault for i in instances)


@pytest.mark.parametrize(
    ("row", "fault"),
    [
        ("a.onnx", "needs a model and a property"),
        ("a.onnx,p.vnnlib,soon", "not 'soon'"),
        ("a.onnx,p.vnnlib,-1", "above 0"),
        ("a.onnx,p.vnnlib,nan", "above 0"),
        ("a.onnx,p.vnnlib,2,5", "two ways"),
        ('a.onnx,p.vnnlib,"1,000"', "two ways"),
        ('"a.onnx,p.vnnlib,5', "needs a model and a property"),
        ("\"[('f', a)]\",p.vnnlib,5", "list of models"),
        ("a" * 200_000 + ",p.vnnlib,5", "needs a model and a property"),
    ],
    ids=lambda text: text[:24],
)
@pytest.mark.parametrize("line", [1, 2])
def test_a_bad_row_spoils_only_itself(tmp_path, row, fault, line):
    lines = CLEAN.splitlines()
    lines.insert(line - 1, row)
    instances = read(tmp_path, "\n".join(lines))
    assert fault in instances[line - 1].fault
    assert instances.pop(line - 1).line == line
    assert [(i.model, i.prop, i.timeout) for i in instances] == ROWS


def test_the_timeout_may_be_left_out(tmp_path):
    assert read(tmp_path, "a.onnx,p.vnnlib")[0].timeout is None
    assert read(tmp_path, "onnx,vnnlib,expected\na.onnx,p.vnnlib,sat")[0][3:] == (0, None, "", ())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"onnx,vnnlib,timeout", "no instance"),
        (b"a|b|1", "no instance"),
        (CLEAN.encode("utf-16"), "UTF-8"),
    ],
)
def test_a_useless_table_is_explained(tmp_path, content, message):
    with pytest.raises(BoxRLError, match=rf"t\.csv: .*{message}"):
        read(tmp_path, content)


@pytest.mark.parametrize(
    ("limit", "most"), [("MAX_TABLE_LINES", 2), ("MAX_TABLE_BYTES", len(CLEAN.encode()))]
)
def test_limits(tmp_path, monkeypatch, limit, most):
    monkeypatch.setattr(module, limit, most)
    assert len(read(tmp_path, CLEAN)) == 2
    with pytest.raises(BoxRLError, match=f"limit of {most}"):
        read(tmp_path, CLEAN + "c.onnx,p.vnnlib")


PIECES = [
    *(b"a.onnx p.vnnlib onnx vnnlib timeout 1 0,5 [ ] ( ) ' # \xff".split()),
    *(bytes([c]) for c in b',,;\t"\n\r '),
]


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(st.sampled_from(PIECES), max_size=40))
def test_any_text_gives_distinct_instances_or_a_message(tmp_path_factory, pieces):
    try:
        instances = read(tmp_path_factory.getbasetemp(), b"".join(pieces))
    except BoxRLError:
        return
    assert len({i.key for i in instances}) == len({i.line for i in instances}) == len(instances)
    assert all(i.fault or (i.model and i.prop and (i.timeout is None or i.timeout > 0)) for i in instances)
