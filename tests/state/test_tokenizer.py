import random
import unicodedata
from collections import Counter
from itertools import groupby

import pytest

from hinstream.state.containers.strings import as_strings, pc
from hinstream.state.text import ngrams
from hinstream.state.text.tokenizer import Tokenizer

ALPHABETS = {"han": "数据库𠮷のをカー", "hangul": "자동차가를", "abugida": "กขอร่ាកခကລ", "latin": "xyé", "space": " 。"}


def tokenize_reference(text):
    words = []
    for script, run in groupby(text, lambda char: next(name for name in ALPHABETS if char in ALPHABETS[name])):
        run = "".join(run)
        size = 3 if script == "abugida" else 2
        if script == "latin" or (script != "space" and len(run) < size):
            words += [run] if len(run.encode()) > 1 else []
        elif script != "space":
            words += [run[start : start + size] for start in range(len(run) - size + 1)]
            words += [run[0]] if script == "hangul" else []
            words += [char for char in run if "IDEOGRAPH" in unicodedata.name(char)]
    return Counter(words)


def test_ngrams_match_reference():
    rng = random.Random(0)
    runs = ["".join(rng.choices(rng.choice([*ALPHABETS.values()]), k=rng.randrange(7))) for _ in range(300)]
    texts = ["".join(rng.choices(runs, k=rng.randrange(6))) for _ in range(200)]
    rows, codes, words = Tokenizer(stop_words=()).split(as_strings(texts))
    actual = [Counter(words.take(codes[rows == row]).to_pylist()) for row in range(len(texts))]
    assert actual == list(map(tokenize_reference, texts))


@pytest.mark.parametrize(
    ("query", "text"),
    [
        ("อาหาร", "ชอบอาหารไทยเพราะอร่อย" * 10),
        ("ອາຫານ", "ຂ້ອຍມັກອາຫານລາວ"),
        ("អាហារ", "ខ្ញុំចូលចិត្តអាហារខ្មែរ"),
        ("ထမင်း", "ကျွန်တော်ထမင်းစားတယ်"),
        ("ラーメン", "このﾗｰﾒﾝはおいしい"),
        ("자동차", "자동차를 샀다"),
        ("차", "차가 고장났다"),
        ("数据库 SQL", "分布式数据库SQL查询"),
    ],
    ids=["thai", "lao", "khmer", "burmese", "japanese", "korean", "korean-syllable", "chinese"],
)
def test_embedded_word_shares_all_tokens_with_text(query, text):
    assert set() < set(Tokenizer().tokenize(query)) <= set(Tokenizer().tokenize(text))


@pytest.mark.parametrize("marks", ["\u0301\u0316", "\u0301\uff9e", "\u0897\u0316"])
def test_run_of_combining_marks_is_truncated(marks):
    tokenizer = Tokenizer()
    words = tokenizer.tokenize(f"first x{marks * 100_000} last")
    assert words == tokenizer.tokenize(f"first x{marks * 15} last")
    assert (words[0], words[-1]) == ("first", "last")


def test_script_prefilter_covers_every_ngram_script():
    characters = as_strings(chr(code) for code in range(0x110000) if not 0xD800 <= code <= 0xDFFF)
    in_scripts = characters.filter(pc.match_substring_regex(characters, ngrams._SCRIPT_RUN))
    assert pc.all(pc.match_substring_regex(in_scripts, ngrams._SCRIPT_PREFILTER)).as_py()


def test_ascii_fast_path_matches_unicode_path():
    text, tokenizer = "".join(f"ab{chr(code)}cd " for code in range(128)), Tokenizer()
    assert [*tokenizer.tokenize(text), "été"] == tokenizer.tokenize(f"{text}été")
