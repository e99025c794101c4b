"""Ask one network several questions: python examples/use_from_python.py"""

from pathlib import Path

import boxrl

here = Path(__file__).parent
network = boxrl.load(here / "brake.onnx")

for name in ("town", "motorway"):
    result = network.check(here / f"{name}.vnnlib", timeout=10)
    print(f"{name}: {result.verdict}")
    if result.counterexample:
        distance, speed = result.counterexample.inputs["situation"][0]
        print(f"  it brakes at {speed:.1f} m/s, {distance:.1f} m from the obstacle")

braking = network.bounds(lower=[0, 12], upper=[10, 20], timeout=10).outputs[1]
print(f"in town, the braking score reaches {braking.attained} and stays within {braking.certified}")
