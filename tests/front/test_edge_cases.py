import csv

import boxrl


def test_no_edge_case_gets_a_wrong_answer(benchmarks):
    folder = benchmarks / "edge_cases"
    for row in csv.DictReader((folder / "expected.csv").read_text().splitlines()):
        verdict = boxrl.check(folder / row["onnx"], folder / row["vnnlib"], timeout=0.5, cache=False).verdict
        assert verdict in ("unknown", {"sat": "violated", "unsat": "holds"}[row["expected"]]), row
