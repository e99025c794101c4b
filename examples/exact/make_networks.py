"""Write the networks of these examples: python -m examples.exact.make_networks"""

from pathlib import Path

import numpy as np
import onnx

from tests.exact import plain
from tests.models import layered

HEADER = '<ir_version: 10, opset_import: ["" : 18]>'
NETWORKS = {
    "relu": "(float[1] x) => (float[1] y) { y = Relu(x) }",
    "triple": "(float[1] x) => (float[1] y) <float[1] three = {3}> { y = Mul(x, three) }",
    "distance": """(float[2] x) => (float[1] y) <float[2, 1] w = {1, -1}> {
        difference = MatMul(x, w)
        y = Abs(difference)
    }""",
    "absorb": """(float[1] x) => (float[1] y) <float[1] large = {16777216}> {
        sum = Add(x, large)
        y = Sub(sum, large)
    }""",
}

if __name__ == "__main__":
    for name, text in NETWORKS.items():
        onnx.save(
            onnx.parser.parse_model(f"{HEADER} {name} {text}"), Path(__file__).with_name(f"{name}.onnx")
        )
    layers = plain.random_layers((3, 25, 25, 25, 25, 1), np.random.default_rng(0))
    onnx.save(layered(layers), Path(__file__).with_name("deep.onnx"))
    above = plain.vnnlib(3, 1, *plain.box(3), f"(> Y_0 {plain.literal(plain.peak(layers))})")
    comment = b"; deep.onnx: 100 ReLUs, and a limit that is exactly their maximum.\n"
    Path(__file__).with_name("maximum.vnnlib").write_bytes(comment + above + b"\n")
