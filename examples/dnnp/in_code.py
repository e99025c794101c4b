"""Properties built in code: python examples/dnnp/in_code.py"""

from pathlib import Path

import boxrl
from boxrl.properties import Forall, Implies, Network, Symbol, local_robustness

brake = boxrl.load(Path(__file__).parent.parent / "brake.onnx")

for epsilon in (1, 8):
    print(f"within {epsilon} of 10 m at 15 m/s:", brake.check(local_robustness([10, 15], epsilon)).verdict)

x, net = Symbol("x"), Network()
far_and_slow = (x >= [60, 0]) & (x <= [100, 10])
print("it coasts:", brake.check(Forall(x, Implies(far_and_slow, net(x).argmax() == 0))).verdict)
