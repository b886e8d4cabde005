"""Parsing of meta-paths, durations and words."""

import random

import numpy as np
import pytest

from hinstream.state import MetaPath, UsageError
from hinstream.state.text.tokenizer import Tokenizer
from hinstream.state.time.duration import Duration
from hinstream.state.time.timestamps import format_time, parse_time


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        (" Author - Paper - Author ", "author-paper-author"),
        ("APVPA", "author-paper-venue-paper-author"),
        ("apwpa", "author-paper-word-paper-author"),
        ("user-[Friend]-user-[friend]-user", "user-[friend]-user-[friend]-user"),
        ("a-[co-wrote>]-b-[<co-wrote]-a", "a-[co-wrote>]-b-[<co-wrote]-a"),
        ('"blog-post"-user-"blog-post"', '"blog-post"-user-"blog-post"'),
    ],
)
def test_metapath_is_normalized(expression, expected):
    assert str(MetaPath.parse(expression, ["author", "paper", "venue"])) == expected


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("author", "no step"),
        ("author--paper", "needs a type at character 8"),
        ("a-[cites>-b", "needs a type"),
        ("a-[]-b-[]-a", "names no relation"),
        ("a-word-word-word-a", "words link only"),
        ("APA", "A could be actor or author"),
        ("PXP", "X matches no type"),
        ("-".join(["a"] * 1000), "more than 16 steps"),
        ("author-paper-venue", "author-paper-venue-paper-author is"),
        ("paper-[cites>]-paper-[cites>]-paper", "needs a round-trip path"),
    ],
)
def test_invalid_metapath_error_names_cause(expression, cause):
    with pytest.raises(UsageError, match=cause):
        MetaPath.parse(expression, ["actor", "author", "paper"]).get_half()


def test_fuzzed_metapath_round_trips_or_raises_usage_error():
    rng, parsed_count = random.Random(0), 0
    for _ in range(20_000):
        expression = "".join(rng.choices([*'ab--[]<>" :é\n', "-[r>]-", "word"], k=rng.randrange(9)))
        try:
            path = MetaPath.parse(expression, ["a", "b"])
        except UsageError:
            continue
        assert MetaPath.parse(str(path)) == path, expression
        parsed_count += 1
    assert parsed_count > 100


def test_fuzzed_duration_is_positive_or_raises_usage_error():
    rng, parsed_count = random.Random(0), 0
    for _ in range(20_000):
        try:
            duration = Duration.parse("".join(rng.choices([*"0019. -e٣smhdwyM", "mo", "9" * 14], k=rng.randrange(5))))
        except UsageError:
            continue
        start, end = duration.get_window_bounds(10**15)
        assert start <= 10**15 < end
        parsed_count += 1
    assert parsed_count > 100


@pytest.mark.parametrize(
    ("duration", "start", "end"),
    [
        ("1h", "2024-02-29T13:00", "2024-02-29T14:00"),
        ("1w", "2024-02-26T00:00", "2024-03-04T00:00"),
        ("1mo", "2024-02-01T00:00", "2024-03-01T00:00"),
        ("3mo", "2024-01-01T00:00", "2024-04-01T00:00"),
        ("1y", "2024-01-01T00:00", "2025-01-01T00:00"),
    ],
)
def test_window_bounds_align_with_calendar(duration, start, end):
    bounds = Duration.parse(duration).get_window_bounds(parse_time("2024-02-29T13:45:00Z"))
    assert [format_time(bound) for bound in bounds] == [f"{start}:00Z", f"{end}:00Z"]


def test_one_year_duration_is_calendar_year():
    assert Duration.parse("1y").add_to(np.array([parse_time("2000-01-01")])) == parse_time("2001-01-01")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("The Mining of Graphs, and graph-mining!", ["mining", "graphs", "graph", "mining"]),
        ("Straße STRASSE cafe\u0301 café ﬁle", ["strasse", "strasse", "café", "café", "file"]),
        ("Сеть\u00a0данных हिन्दी भाषा", ["сеть", "данных", "हिन्दी", "भाषा"]),
        ("信息网络 db", ["信", "息", "网", "络", "信息", "息网", "网络", "db"]),
        (f"x {'f' * 65} ", []),
        ("", []),
    ],
)
def test_tokenizer_splits_any_script(text, words):
    assert Tokenizer().tokenize(text) == words
