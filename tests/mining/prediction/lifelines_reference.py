# /// script
# requires-python = ">=3.14"
# dependencies = ["lifelines==0.30.3"]
# ///
"""Write `lifelines_reference.json`: a synthetic censored sample, and the fits of lifelines to it.

lifelines (Cameron Davidson-Pilon, MIT licence) requires pandas below 3, so it runs in an environment of its own:

uv run --script tests/mining/prediction/lifelines_reference.py
"""

import json
from pathlib import Path

import lifelines
import numpy as np
import pandas as pd

rng = np.random.default_rng(0)
x = rng.normal(size=(600, 2)).round(4)
waits = (rng.weibull(1.6, len(x)) * np.exp(1 - x @ [0.8, -0.5])).round(4)
frame = pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "wait": np.minimum(waits, 3), "observed": waits < 3})
reference = {"lifelines_version": lifelines.__version__, "sample": frame.to_dict("list")}
for family, fitter, scale, shape in [
    ("weibull", lifelines.WeibullAFTFitter(), "lambda_", [("rho_", "Intercept")]),
    ("exponential", lifelines.PiecewiseExponentialRegressionFitter(breakpoints=[]), "lambda_0_", []),
]:
    fitter.fit(frame, "wait", "observed")
    names = [(scale, name) for name in ("Intercept", "a", "b")] + shape
    reference[family] = {
        "coefficients": fitter.params_[names].tolist(),
        "standard_errors": fitter.standard_errors_[names].tolist(),
        "log_likelihood": fitter.log_likelihood_,
    }
Path(__file__).with_suffix(".json").write_text(json.dumps(reference) + "\n")
