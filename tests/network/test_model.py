"""Loading, replaying and batching models."""

import gzip
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from boxrl.errors import BoxRLError, Unsupported
from boxrl.network import saved
from boxrl.network.lowering.algebra import negate
from boxrl.network.lowering.matrices import matmul
from boxrl.network.lowering.registry import OPERATORS
from boxrl.network.lowering.tensor import rearrange
from boxrl.network.model import load_model
from boxrl.network.sizes import MAX_PORT_ELEMENTS, MAX_TENSOR_ELEMENTS
from tests.models import build, cnn, mlp, node

NET = mlp([3, 8, 2])


def points(model, count=6):
    return np.random.default_rng(0).uniform(-1, 1, (count, model.input_count))


def replays(model, rows):
    return np.array([model.replay(x) for x in rows])


def assert_evaluates_as_it_replays(model, rows=None, tolerance=1e-5):
    rows = points(model) if rows is None else rows
    np.testing.assert_allclose(model.evaluate(rows), replays(model, rows), rtol=tolerance, atol=tolerance)


def save_with_external_weights(path, proto=NET):
    copy = onnx.ModelProto.FromString(proto.SerializeToString())
    onnx.save(copy, path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    return path


def test_every_kind_of_source_gives_the_same_model(tmp_path):
    data = NET.SerializeToString()
    (tmp_path / "a net ü.onnx").write_bytes(data)
    (tmp_path / "packed.onnx.gz").write_bytes(gzip.compress(data))
    sources = [
        NET,
        data,
        tmp_path / "a net ü.onnx",
        str(tmp_path / "packed.onnx.gz"),
        tmp_path / "packed.onnx",
    ]
    x = np.array([0.1, -0.2, 0.3])
    [expected] = onnxruntime.InferenceSession(data).run(None, {"x": x[None].astype(np.float32)})
    assert len({load_model(source).digest for source in sources}) == 1
    for source in [*sources, save_with_external_weights(tmp_path / "split.onnx")]:
        assert load_model(source).replay(x).tolist() == expected[0].tolist()


def test_loading_and_replay_do_not_import_onnx(tmp_path):
    onnx.save(cnn(), tmp_path / "net.onnx")
    script = (
        "import sys, numpy; from boxrl.network.model import load_model; m = load_model(sys.argv[1]);"
        "m.replay(numpy.zeros(m.input_count)); m.digest; sys.exit('onnx' in sys.modules)"
    )
    run = subprocess.run(
        [sys.executable, "-c", script, tmp_path / "net.onnx"], capture_output=True, check=False
    )
    assert (run.returncode, run.stdout, run.stderr) == (0, b"", b"")


def test_ports_of_several_types():
    nodes = [
        node("Cast", ["n"], ["f"], to=onnx.TensorProto.FLOAT16),
        node("Where", ["flag", "f", "half"], ["y"]),
        node("Mul", ["wide", "wide"], ["z"]),
        node("Greater", ["wide", "z"], ["below"]),
    ]
    dtypes = {"n": np.int32, "flag": bool, "half": np.float16, "wide": np.float64}
    dtypes |= {"y": np.float16, "z": np.float64, "below": bool}
    inputs = {"n": ("N", 2), "flag": (2,), "half": (), "wide": (None,)}
    model = load_model(build(nodes, inputs, ["y", "z", "below"], dtype=dtypes))
    assert [port.shape for port in model.inputs + model.outputs] == [
        (1, 2),
        (2,),
        (),
        (1,),
        (1, 2),
        (1,),
        (1,),
    ]
    assert model.replay([3, 4, 1, 0, 0.1, 0.1]).tolist() == [3, float(np.float16(0.1)), 0.1 * 0.1, 1]
    rows = points(model) * 3
    rows[::2, 2:4] = 0
    assert_evaluates_as_it_replays(model, rows)
    model.check_graph(rows)


def test_an_integer_output_that_float64_would_round_is_nan():
    model = load_model(
        build([node("Add", ["x", "c"], ["y"])], {"x": (2,)}, weights={"c": [2**53, 5]}, dtype=np.int64)
    )
    np.testing.assert_equal(model.replay([1, 1]), [np.nan, 6])


def test_initializers_listed_as_inputs_are_no_inputs():
    proto = mlp([3, 2])
    proto.graph.input.append(onnx.helper.make_tensor_value_info("b0", onnx.TensorProto.FLOAT, [2]))
    assert [port.name for port in load_model(proto).inputs] == ["x"]


def test_a_file_format_newer_than_onnxruntime():
    proto = mlp([3, 8, 2])
    proto.ir_version = 99
    model = load_model(proto)
    assert model.replayer == "onnxruntime"
    assert model.replay([1, 2, 3]).tolist() == load_model(NET).replay([1, 2, 3]).tolist()


def test_the_reference_evaluator_replays_where_a_kernel_is_missing():
    weights = {"k": np.array([[[0.1, 0.2]]])}
    model = load_model(
        build([node("Conv", ["x", "k"], ["y"])], {"x": (1, 1, 3)}, weights=weights, dtype=np.float64)
    )
    assert "reference" in model.replayer
    np.testing.assert_allclose(model.replay([1, 2, 3]), [0.5, 0.8], rtol=1e-15)
    assert_evaluates_as_it_replays(model, tolerance=1e-14)


def test_a_point_where_the_model_fails_gives_nan(capfd):
    nodes = [node("Cast", ["x"], ["i"], to=onnx.TensorProto.INT64), node("Gather", ["table", "i"], ["y"])]
    model = load_model(build(nodes, {"x": (1,)}, weights={"table": np.float32([5, 6])}))
    for _ in range(2):
        np.testing.assert_equal(model.evaluate(np.array([[0.0], [1]])), [[5], [6]])
        np.testing.assert_equal(model.evaluate(np.array([[1.0], [9]])), [[6], [np.nan]])
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("count", [0, 1, 2, 5000])
def test_batches_of_any_size(count):
    model = load_model(NET)
    rows = points(model, count)
    outputs = model.evaluate(rows, threads=2)
    assert (outputs.shape, outputs.dtype) == ((count, 2), np.float64)
    np.testing.assert_allclose(outputs[-3:].ravel(), replays(model, rows[-3:]).ravel(), atol=1e-5)


def test_a_model_without_a_graph_is_still_batched(monkeypatch):
    nodes = [node("Sinh", ["x"], ["s"], name="odd"), node("Reshape", ["s", "shape"], ["y"])]
    model = load_model(build(nodes, {"x": (1, 2, 2)}, weights={"shape": [1, 4]}))
    with pytest.raises(Unsupported, match="Sinh 'odd'"):
        _ = model.graph
    assert model.cost > 0
    assert_evaluates_as_it_replays(model)
    monkeypatch.setattr(model, "replay", None)
    np.testing.assert_allclose(model.evaluate(points(model, 99)), np.sinh(points(model, 99)), rtol=1e-5)


def test_a_model_that_mixes_its_first_axis_runs_singly():
    nodes = [node("Sinh", ["x"], ["s"]), node("ReduceMean", ["s"], ["m"]), node("Add", ["x", "m"], ["y"])]
    model = load_model(build(nodes, {"x": (1, 1)}))
    assert_evaluates_as_it_replays(model, np.ones((4, 1)))  # equal points hide the mixing
    assert_evaluates_as_it_replays(model)


def test_a_wrong_graph_is_withheld(monkeypatch):
    monkeypatch.setitem(OPERATORS, "Relu", lambda call: negate(call[0]))
    model = load_model(NET)
    assert_evaluates_as_it_replays(model)
    with pytest.raises(Unsupported, match="other outputs than onnxruntime"):
        _ = model.graph


def test_check_graph_looks_at_the_points_that_it_is_given(monkeypatch):
    monkeypatch.setitem(OPERATORS, "Relu", lambda call: call[0])
    model = load_model(build([node("Relu", ["x"], ["y"])], {"x": (1,)}))
    model.check_graph(np.array([[1.0], [2.0]]))
    with pytest.raises(Unsupported):
        model.check_graph(np.array([[1.0], [-2.0]]))


def test_rounding_raises_no_false_alarm(monkeypatch):
    def backwards(call):
        return matmul(rearrange(call[0], np.fliplr), rearrange(call[1], np.flipud))

    monkeypatch.setitem(OPERATORS, "MatMul", backwards)
    rng = np.random.default_rng(0)
    x, weight = rng.normal(size=(1, 300)).astype(np.float32), rng.normal(size=(300, 40)).astype(np.float32)
    # Each sum cancels to its rounding error, whose sign depends on the order of summation.
    weights = {"w": weight, "b": -(x.astype(float) @ weight).astype(np.float32)}
    nodes = [node("MatMul", ["x", "w"], ["s"]), node("Add", ["s", "b"], ["z"]), node("Sign", ["z"], ["y"])]
    model = load_model(build(nodes, {"x": (1, 300)}, ["y", "z"], weights))
    rows = np.repeat(x.astype(float), 8, axis=0)
    assert (model.evaluate(rows)[0, :40] != model.replay(rows[0])[:40]).any()
    model.check_graph(rows)


def test_overflow_raises_no_false_alarm():
    model = load_model(build([node("Div", ["a", "b"], ["y"])], {"a": (1,), "b": (1,)}))
    model.check_graph(np.array([[1e-40, 1e-40], [0, 0], [1e300, 1]]))


def test_cost_follows_size():
    assert 0 < load_model(NET).cost < load_model(cnn()).cost < load_model(cnn(size=32)).cost


def test_threads_share_one_graph():
    model = load_model(cnn())
    rows = points(model)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: (model.graph, model.evaluate(rows)), range(8)))
    assert all(graph is model.graph and (y == results[0][1]).all() for graph, y in results)


def test_fixing_dynamic_axes():
    model = load_model(build([node("Softmax", ["x"], ["y"], axis=0)], {"x": ("N", 2)}))
    taller = model.with_input_shapes([(3, 2)])
    assert (model.output_count, taller.outputs[0].shape) == (2, (3, 2))
    assert taller.digest != model.digest
    assert_evaluates_as_it_replays(taller)
    taller.check_graph(points(taller))
    for shapes in ([(3, 3)], [(6,)], []):
        with pytest.raises(BoxRLError, match="input"):
            model.with_input_shapes(shapes)


def test_hidden_tensors():
    model = load_model(NET)
    exposed, rows = model.with_outputs(["y", "h0"]), points(model)
    hidden = model.graph.trace(rows)[model.tensors["h0"]][:, 0]
    np.testing.assert_allclose(replays(exposed, rows), np.hstack([model.evaluate(rows), hidden]), atol=1e-5)
    assert model.tensors["z0"].origin == "Gemm 'fc0'"
    exposed.check_graph(rows)
    with pytest.raises(BoxRLError, match="no tensor named 'h7'"):
        model.with_outputs(["h7"])


def test_the_digest_covers_external_weights(tmp_path):
    path = save_with_external_weights(tmp_path / "net.onnx")
    before = load_model(path).digest
    weights = tmp_path / "weights.bin"
    weights.write_bytes(bytes(weights.stat().st_size))
    assert load_model(path).digest != before


@pytest.mark.parametrize(
    ("location", "message"),
    [
        ("../weights.bin", "outside"),
        ("{root}/weights.bin", "outside"),
        ("link", "outside"),
        ("gone", "missing"),
        ("short", "cut short"),
    ],
)
def test_bad_external_weights(tmp_path, location, message):
    proto = onnx.load(save_with_external_weights(tmp_path / "net.onnx"), load_external_data=False)
    folder = tmp_path / "inner"
    folder.mkdir()
    (folder / "link").symlink_to(tmp_path / "weights.bin")
    (folder / "short").write_bytes(b"abc")
    for tensor in proto.graph.initializer:
        tensor.external_data[0].value = location.format(root=tmp_path)
    (folder / "net.onnx").write_bytes(proto.SerializeToString())
    with pytest.raises(BoxRLError, match=f"net.onnx: .*'w0'.*{message}"):
        load_model(folder / "net.onnx")


def test_external_weights_need_a_path_and_room(tmp_path, monkeypatch):
    path = save_with_external_weights(tmp_path / "net.onnx")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(BoxRLError, match="give the model as a path"):
        load_model(path.read_bytes())
    monkeypatch.setattr(saved, "MAX_FILE_BYTES", path.stat().st_size + 100)
    with pytest.raises(BoxRLError, match="limit"):
        load_model("net.onnx")


def one_node(op, shape=(1, 2), weights=None, **options):
    return build(
        [node(op, ["x", *(weights or {})], ["y"], name="it")], {"x": shape}, weights=weights, **options
    )


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (b"", "empty"),
        (b"(declare-const X_0 Real)\n", "not an ONNX model"),
        (b"version https://git-lfs.example/spec/v1\n", "not an ONNX model"),
        (NET.SerializeToString()[:100], "cut short"),
        (onnx.ModelProto(ir_version=8), "not an ONNX model"),
        (7, "not int"),
        ("no such file.onnx", "no such file.onnx: cannot read"),
        (one_node("Wobble"), "Wobble"),
        (one_node("MatMul", weights={"w": np.ones((3, 3), np.float32)}), "MatMul"),
        (
            one_node("MatMul", ("N", "M"), {"w": np.ones((3, 3), np.float32)}),
            r"does not run on 'x' of shape \[1, 1\]",
        ),
        (one_node("Identity", dtype=object), "string"),
        (one_node("Relu", (MAX_PORT_ELEMENTS + 1,)), "inputs are more than the limit"),
        (one_node("Relu", (2**40, 2**40)), "inputs are more than the limit"),
        (one_node("Expand", weights={"s": [MAX_TENSOR_ELEMENTS, 2]}), "'y' has .* more than the limit"),
        (one_node("Tile", ("N", 2), {"s": [2**20, 2**20]}), "'y' has .* more than the limit"),
        (build([node("Constant", [], ["y"], value_float=1.0)], {}), "no inputs"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_models(source, message, capfd):
    with pytest.raises(BoxRLError, match=message) as caught:
        load_model(source)
    assert "\n" not in str(caught.value)
    assert ".cc:" not in str(caught.value)
    assert capfd.readouterr() == ("", "")


DATA = cnn(size=2, channels=1, classes=1).SerializeToString()


@settings(derandomize=True, deadline=None, max_examples=300, database=None)
@given(st.integers(0, len(DATA) - 1), st.integers(0, 255))
def test_a_damaged_file_is_refused_or_runs(place, byte):
    try:
        model = load_model(DATA[:place] + bytes([byte]) + DATA[place + 1 :])
    except BoxRLError:
        return
    assert model.cost > 0
    assert model.evaluate(points(model)).shape == (6, model.output_count)
