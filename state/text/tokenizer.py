"""The tokenizer, which splits texts into words."""

import numpy as np
import Stemmer

from ..common.errors import UsageError, format_choices
from ..compute.arrays import Array
from ..containers.strings import Strings, as_numpy, as_strings, pc
from ..storage.serialization import StoredValue
from .ngrams import expand_ngrams, may_need_ngrams, separate_script_runs

# Longer runs of letters are hashes or encoded data, and would break the limit on an id's length.
_MAX_WORD_LENGTH = 64
# Arrow compiles a regex at every call, at about 1 ms per Unicode class, so each such regex runs only if needed.
_WORD_SEPARATOR, _ASCII_WORD_SEPARATOR = r"[^\pL\pN\pM]+", r"[^a-zA-Z0-9]+"
# Normalization sorts a run of combining marks in quadratic time, so runs are limited to 30, as in Unicode's
# stream-safe format. The class includes marks newer than the regex engine, and two letters that decompose into marks.
_MARK = r"(?:[^\pL\pN\pP\pS\pZ\p{Cc}]|[\x{ff9e}\x{ff9f}])"
_LONG_MARK_RUN = f"({_MARK}{{30}}){_MARK}+"
_MARK_RUN_PREFILTERS = r"[^\x00-\x7f]{31}", f"{_MARK}{{3}}"

ENGLISH_STOP_WORDS = tuple(
    """
    about above after again against all also am among an and any are as at be because been before being
    below between both but by can could did do does doing down during each either few for from further had
    has have having he her here hers herself him himself his how however if in into is it its itself just
    ll may me might more most much must my myself neither no nor not of off on once only onto or other our
    ours ourselves out over own re same shall she should since so some such than that the their theirs them
    themselves then there these they this those though through thus to too under until up upon us ve very
    via was we were what when where whether which while who whom whose why will with within without would
    yet you your yours yourself yourselves
    """.split()  # noqa: SIM905
)


class Tokenizer(StoredValue, frozen=True):
    """Splits at each character that is not a Unicode letter, digit or mark, and applies case folding.

    Scripts without spaces between words, and Korean, give character n-grams (see `expand_ngrams`). Single ASCII
    characters and stop words are omitted.

    >>> Tokenizer(stem="english").tokenize("Mining the ÉTUDES, a 2nd time")
    ['mine', 'étude', '2nd', 'time']
    """

    STORED_NAME = "tokenizer"

    stop_words: tuple[str, ...] = ENGLISH_STOP_WORDS
    stem: str | None = None
    """The language of the stemmer."""
    revision: int = 2
    """The version of the splitting rules. An inverted index of another revision is rebuilt."""

    def __post_init__(self) -> None:
        if self.stem is not None and self.stem not in (languages := Stemmer.algorithms()):
            raise UsageError(f"cannot stem in {self.stem!r}; {format_choices(self.stem, languages)}")

    def split(self, texts: Strings) -> tuple[Array, Array, Strings]:
        """Tokenize `texts`. Return each occurrence's row and word index, and the words that the indices refer to."""
        needs_normalization = pc.invert(pc.string_is_ascii(texts))
        is_ascii = not pc.any(needs_normalization).as_py()
        needs_ngrams = False
        if not is_ascii:
            normalized = pc.utf8_normalize(_truncate_mark_runs(texts.filter(needs_normalization)), "NFKC")
            if needs_ngrams := may_need_ngrams(normalized):
                normalized = separate_script_runs(normalized)
            texts = pc.replace_with_mask(texts, needs_normalization, normalized)
        # Splitting at spaces first means that the slow regex runs only on distinct chunks.
        chunks = pc.ascii_split_whitespace(texts)
        encoded = chunks.flatten().dictionary_encode()
        separator = _ASCII_WORD_SEPARATOR if is_ascii else _WORD_SEPARATOR
        parts = pc.split_pattern_regex(encoded.dictionary, separator).take(encoded.indices)
        rows = as_numpy(pc.list_parent_indices(chunks))[as_numpy(pc.list_parent_indices(parts))]
        encoded = parts.flatten().dictionary_encode()
        codes, tokens = as_numpy(encoded.indices), encoded.dictionary
        if needs_ngrams and (expanded := expand_ngrams(tokens)):
            ngram_codes, tokens = expanded[0].take(codes), expanded[1]
            rows, codes = rows[as_numpy(pc.list_parent_indices(ngram_codes))], as_numpy(ngram_codes.flatten())

        words = [token.casefold() for token in tokens.to_pylist()]
        stop_words = {word.casefold() for word in self.stop_words}
        mask = np.array(
            [len(word.encode()) > 1 and len(word) <= _MAX_WORD_LENGTH and word not in stop_words for word in words],
            bool,
        )
        if self.stem:
            words = Stemmer.Stemmer(self.stem).stemWords(words)
        return rows[mask[codes]], codes[mask[codes]], as_strings(words)

    def tokenize(self, text: str) -> list[str]:
        """Return the words of `text`."""
        _, codes, words = self.split(as_strings([text]))
        return words.take(codes).to_pylist()


def _truncate_mark_runs(texts: Strings) -> Strings:
    if all(pc.any(pc.match_substring_regex(texts, pattern)).as_py() for pattern in _MARK_RUN_PREFILTERS):
        return pc.replace_substring_regex(texts, _LONG_MARK_RUN, r"\1")
    return texts
