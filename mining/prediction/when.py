"""`hinstream mine pathpredict-when`."""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import numpy as np
import pyarrow as pa

from ...state.compute.arrays import Array
from ...state.snapshot import Snapshot
from ...state.time.duration import Duration
from ..batch import Result, Run, setting
from ..batch.model_serialization import serialize_model, stored_as
from ..batch.pictures import Grid
from ..supervised.model import ModelQuery
from ..supervised.regression import (
    DistributionFamily,
    RegressionFit,
    WaitDistribution,
    compute_log_likelihoods,
    fit_waiting_times,
)
from ..supervised.suggestions import build_examples_chart, build_suggestions_table, suggest_for_all
from .calibration import Calibration
from .link_dataset import L2_PENALTY, LinkDataset, LinkSettings
from .link_model import LinkModel

_UNITS = ("1y", "1mo", "1w", "1d", "1h", "1m", "1s", "1ms")
_MIN_UNITS = 3


@dataclass(frozen=True)
class ObservationPeriod:
    """The period after `split_time`, in microseconds. It converts link times into waits, measured in `unit`."""

    split_time: int = stored_as("cut")
    resolution: int = stored_as("tick")
    """The median gap between distinct times. A link dated 2020 in yearly data is placed in the middle of that year."""
    length: int = stored_as("length")
    unit: str = stored_as("unit")

    @classmethod
    def from_times(cls, times: Array, split_time: int, unit: str | None = None) -> ObservationPeriod:
        """Return the period from `split_time` to the last of the link `times`. By default, `unit` suits its length."""
        gaps = np.diff(np.unique(times[times >= times[times < split_time].max()]))
        resolution = min(int(np.quantile(gaps, 0.5, method="lower")), Duration.parse("1y").approximate_micros())
        length = int(times.max()) - split_time + resolution
        suitable_units = [
            name
            for name in _UNITS
            if Duration.parse(name).approximate_micros() <= max(length / _MIN_UNITS, resolution) * 1.1
        ]
        return cls(split_time, resolution, length, unit or [*suitable_units, _UNITS[-1]][0])

    def convert_to_units(self, microseconds: Any) -> Any:
        """Return `microseconds` as a multiple of `unit`."""
        return microseconds / Duration.parse(self.unit).approximate_micros()

    @property
    def horizon(self) -> float:
        """The length of the period, in `unit`."""
        return self.convert_to_units(self.length)

    def compute_waits(self, times: Array) -> Array:
        """Return the wait until each of `times`, capped at the horizon."""
        return np.minimum(self.convert_to_units(times - self.split_time + self.resolution / 2), self.horizon)

    def compute_outcomes(self, times: Array, family: DistributionFamily) -> tuple[Array, Array]:
        """Return the waits until `times`, discretized if `family` is geometric, and whether each is uncensored."""
        waits = self.compute_waits(times)
        if family != "geometric":
            return waits, waits < self.horizon
        unit_count = max(np.floor(self.horizon + 0.1), 1)
        is_observed = waits < min(unit_count, self.horizon)
        return np.where(is_observed, np.floor(waits), unit_count), is_observed


@dataclass(frozen=True)
class PathPredictWhenModel:
    """The saved model of `PathPredictWhen`."""

    links: LinkModel = stored_as("links")
    family: DistributionFamily = stored_as("family")
    period: ObservationPeriod = stored_as("clock")

    def get_distribution(self, scores: Array) -> WaitDistribution:
        """Return the waiting-time distribution for each of the linear `scores`."""
        return WaitDistribution.from_scores(self.family, scores, self.links.coefficients)

    def compute_columns(
        self, scores: Array, within: str | None = None, quantiles: tuple[float, ...] = ()
    ) -> dict[str, Any]:
        """Return the columns for `scores`: the link probability `within` a duration, the median and `quantiles`."""
        distribution = self.get_distribution(scores)
        time = (
            self.period.horizon
            if within is None
            else self.period.convert_to_units(Duration.parse(within).approximate_micros())
        )
        quantile_columns = {
            f"quantile_{probability:g}": distribution.compute_quantile(probability) for probability in quantiles
        }
        unit = pa.repeat(self.period.unit, len(scores))
        return {
            "score": distribution.compute_cdf(time),
            "median": distribution.compute_quantile(0.5),
            **quantile_columns,
            "unit": unit,
        }

    def run_query(self, query: ModelQuery) -> pa.Table:
        """Return the suggestions for `query`, with the columns of `compute_columns`."""
        query.check_fields(PathPredictWhen.name, "within", "quantiles")
        targets, scores = self.links.score_query(query)
        return self.links.targets.build_table(targets, **self.compute_columns(scores, query.within, query.quantiles))


class PathPredictWhen(LinkSettings, frozen=True, kw_only=True):
    """Predict how long it will be until two nodes link.

    The wait from the split to a pair's first link is regressed on the paths between the two; a pair that has not linked
    by the end of the data is censored. `recommend` gives a pair's link probability within any duration, its median wait
    and its quantiles. From Sun, Han, Aggarwal and Chawla, WSDM 2012.
    """

    name: ClassVar[str] = "pathpredict-when"
    example: ClassVar[dict[str, Any]] = {"path": "author-paper-[cites>]-paper-author", "split": "2006"}

    distribution: Annotated[DistributionFamily, setting("The distribution of the wait.")] = "weibull"
    unit: Annotated[str, setting("The time unit, such as 1mo. Default: from the period.")] | None = None
    balanced: Annotated[
        bool, setting("Fit as if half of all pairs linked, as the paper does. Real waits are far longer.")
    ] = False

    def _fit(self, snapshot: Snapshot, run: Run) -> Result:
        if self.unit is not None:
            Duration.parse(self.unit)
        dataset = LinkDataset(self, snapshot, run)
        period = ObservationPeriod.from_times(dataset.links.time, dataset.split_time, self.unit)
        family = self.distribution
        waits, is_observed = period.compute_outcomes(dataset.pairs.time, family)
        if family == "weibull" and len(np.unique(waits[is_observed])) < 2:
            family = "exponential"
            dataset.notes.append(
                "All new links have one time, so the Weibull shape is not identifiable. The fit is exponential."
            )
        if not is_observed[~dataset.is_held_out & dataset.is_evaluated].any():
            raise dataset.create_insufficient_data_error(0)
        regression = _WaitRegression(dataset, period, family)
        run.progress(0.4, "fitting")
        metrics, scores = regression.evaluate_held_out(self.balanced)
        metrics |= dataset.compute_ranking_metrics(scores) | {"horizon": period.horizon, "unit": period.unit}
        variants = [("as fitted", metrics)]
        if not self.balanced:
            metrics["balanced"] = regression.evaluate_held_out(balanced=True)[0]
            variants.append(("refitted as if half of all pairs linked", metrics["balanced"]))
        fit = regression.fit(np.ones(len(waits), bool), self.balanced)
        model = PathPredictWhenModel(
            dataset.build_model(
                fit, Calibration.create_identity() if self.balanced else regression.fit_calibration(fit)
            ),
            family,
            period,
        )
        nodes = np.arange(snapshot.count_nodes(dataset.types[0]))
        rows, columns, scores = suggest_for_all(model.links.suggest_targets, nodes, self.top_k, run, "suggesting")
        values, (tables, wald_chart) = model.compute_columns(scores), dataset.build_wald_tables(fit)
        metrics["shape"] = model.get_distribution(scores).shape
        measures = ["log_likelihood", "baseline_log_likelihood", "median_error", "baseline_median_error"]
        metrics_chart = Grid(
            "Held-out waits",
            ["pairs", *(name.replace("_", " ") for name in measures)],
            [[name, *(variant_metrics[measure] for measure in measures)] for name, variant_metrics in variants],
            caption=f"The baseline has only an intercept. Errors are in units of {period.unit}, up to the horizon.",
        )
        suggestions = build_suggestions_table(model.links.sources, model.links.targets, rows, columns, **values)
        examples_chart = build_examples_chart(
            snapshot, dataset.types, (rows, columns, values["score"]), "probability within the horizon"
        )
        return Result(
            {"suggestions": suggestions, **tables},
            metrics,
            [metrics_chart, wald_chart, examples_chart],
            dataset.notes,
            serialize_model(model),
        )


class _WaitRegression:
    """Fits and evaluates the waiting-time regression on subsets of a data set."""

    def __init__(self, dataset: LinkDataset, period: ObservationPeriod, family: DistributionFamily) -> None:
        self.dataset, self.period = dataset, period
        self.family: DistributionFamily = family
        self.waits, self.is_observed = period.compute_outcomes(dataset.pairs.time, family)

    def compute_weights(self, balanced: bool) -> Array:
        pairs, is_evaluated = self.dataset.pairs, self.dataset.is_evaluated
        weights = np.where(pairs.is_linked, 1, pairs.sampling_weight)
        if balanced:
            weights[~pairs.is_linked] *= (is_evaluated & pairs.is_linked).sum() / weights[
                is_evaluated & ~pairs.is_linked
            ].sum()
        return weights

    def fit(self, rows: Array, balanced: bool, use_features: bool = True) -> RegressionFit:
        rows = rows & self.dataset.is_evaluated if balanced or not use_features else rows
        features = self.dataset.features[rows, : None if use_features else 0]
        return fit_waiting_times(
            self.family,
            features,
            self.waits[rows],
            self.is_observed[rows],
            self.compute_weights(balanced)[rows],
            L2_PENALTY,
        )

    def fit_calibration(self, fit: RegressionFit) -> Calibration:
        """Calibrate the probability of a link within the horizon, under the shape of `fit`."""
        return self.dataset.fit_calibration(
            lambda mask: self.fit(mask, balanced=False),
            lambda scores: WaitDistribution.from_scores(self.family, scores, fit.coefficients).compute_cdf(
                self.period.horizon
            ),
        )

    def evaluate_held_out(self, balanced: bool) -> tuple[dict[str, Any], Array]:
        """Return held-out metrics of the model and of an intercept-only baseline, and the model's linear scores."""
        dataset, metrics, scores = self.dataset, {}, {}
        is_test = dataset.is_held_out & dataset.is_evaluated
        for prefix, features in ("", dataset.features), ("baseline_", dataset.features[:, :0]):
            coefficients = self.fit(~dataset.is_held_out, balanced, use_features=not prefix).coefficients
            scores[prefix] = coefficients[0] + features @ coefficients[1 : 1 + features.shape[1]]
            likelihoods = compute_log_likelihoods(
                self.family, coefficients, features[is_test], self.waits[is_test], self.is_observed[is_test]
            )
            metrics[f"{prefix}log_likelihood"] = np.average(
                likelihoods, weights=self.compute_weights(balanced)[is_test]
            )
            medians = np.minimum(
                WaitDistribution.from_scores(self.family, scores[prefix][is_test], coefficients).compute_quantile(0.5),
                self.period.horizon,
            )
            errors = np.abs(medians - self.period.compute_waits(dataset.pairs.time[is_test]))
            # Both outcomes have equal total weight; otherwise predicting no link would be almost always correct.
            metrics[f"{prefix}median_error"] = np.average(errors, weights=self.compute_weights(balanced=True)[is_test])
        return metrics, scores[""]
