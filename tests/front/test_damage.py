"""Whatever is done to a file, reading it gives a problem or a message."""

import re
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import boxrl
from boxrl.deadline import Deadline
from boxrl.errors import Unsupported
from boxrl.sources import open_property, pose
from tests.front.support import BRAKE, ROOT

NNET = b"// sums\n2,2,1,2,\n2,2,1,\n0,\n0,0,\n9,9,\n0,0,0,\n1,1,1,\n1,-1,\n2,0.5,\n0,\n1,\n1,1,\n0,\n"
ODD = b'( ) [ ] , - 0 -1 1e999 99999999999 nan . : " \xff \0 ( or not let ite * / ** None () [] x N'.split()
EDITS = st.lists(
    st.tuples(st.integers(0, 999), st.integers(0, 3), st.integers(0, 999)), min_size=1, max_size=3
)
BRAKE_MODEL = boxrl.load(BRAKE)._model


def damaged(content, edits):
    """Each edit replaces a few words with nothing, an odd word, or another of the file's."""
    words = re.findall(rb"\s*(?:[\w.-]+|\S)", re.sub(rb'(?s)""".*?"""|[;#][^\n]*', b"", content))
    choices = [b"", *(b" " + word for word in ODD), *words]
    for place, count, choice in edits:
        start = place % max(len(words), 1)
        words[start : start + count] = [choices[choice % len(choices)]]
    return b"".join(words)


@pytest.mark.parametrize(
    "name", ["town.vnnlib", "vnnlib2/monotonicity_holds.vnnlib", "dnnp/stopping.py", "dnnp/monotonic.py"]
)
@settings(derandomize=True, deadline=None, max_examples=100)
@given(EDITS)
def test_a_damaged_property(name, edits):
    text = open_property(damaged((ROOT / "examples" / name).read_bytes(), edits))
    with suppress(boxrl.BoxRLError, Unsupported):
        list(pose(BRAKE_MODEL, text, Deadline()).cases())


@settings(derandomize=True, deadline=None, max_examples=100)
@given(EDITS)
def test_a_damaged_nnet_file(edits):
    with suppress(boxrl.BoxRLError):
        boxrl.load(damaged(NNET, edits))


def test_the_undamaged_nnet_file_loads():
    assert boxrl.load(damaged(NNET, [])).outputs[0].size == 1
