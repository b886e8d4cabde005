"""Accuracy, macro-F1 and calibration error on the fixed split."""

from networks import LABELLED, read_split, run_and_evaluate

NETWORKS = LABELLED


def measure_network(name: str) -> str:
    scores = run_and_evaluate(name, *read_split(name))
    return "accuracy {accuracy:.2%}, macro-F1 {macro_f1:.1%}, calibration error {calibration_error:.3f}".format(
        **scores
    )
