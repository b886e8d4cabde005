"""Five random splits with a tenth of the labels, and five with a hundredth: mean and standard deviation."""

import numpy as np
from networks import LABELLED, build_classified_engine, draw_random_split, read_events

from hinstream.stream.evaluation import evaluate

NETWORKS = LABELLED


def measure_network(name: str) -> str:
    events, parts = read_events(name), []
    for fraction in 0.1, 0.01:
        splits = (draw_random_split(name, fraction, seed) for seed in range(100, 105))
        runs = [evaluate(build_classified_engine(events, train).view, test) for train, test in splits]
        accuracy, calibration = ([run[score] for run in runs] for score in ("accuracy", "calibration_error"))
        summary = f"{np.mean(accuracy):.2%} ± {np.std(accuracy, ddof=1):.2%}"
        parts.append(f"{fraction:.0%} labels {summary}, calibration error {np.mean(calibration):.3f}")
    return "; ".join(parts)
