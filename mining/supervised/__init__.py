"""Components of both link prediction and recommendation: temporal splits, pair features, regression and queries."""
