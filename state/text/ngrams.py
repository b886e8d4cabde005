"""Character n-grams for scripts in which spaces do not delimit words."""

import numpy as np
import pyarrow as pa

from ..compute.arrays import Array, compute_offsets, compute_row_indices
from ..containers.strings import STRING, Strings, as_numpy, pc, to_bytes

# Kana's prolonged sound mark belongs to no script.
_HAN_AND_KANA = r"\p{Han}\p{Hiragana}\p{Katakana}\x{30fc}\p{Bopomofo}\p{Yi}"
_HANGUL = r"\p{Hangul}"
# These write a syllable with several code points, so they need longer n-grams.
_ABUGIDAS = r"\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tai_Tham}\p{Tai_Le}\p{New_Tai_Lue}\p{Javanese}\p{Balinese}"
_SCRIPT_RUN = f"([{_HAN_AND_KANA}]+|[{_HANGUL}]+|[{_ABUGIDAS}]+)"
# A superset of those scripts that is much faster to compile.
_SCRIPT_PREFILTER = r"[\x{2ea}\x{2eb}\x{e00}-\x{1cff}\x{2e80}-\x{10ffff}]"
_KANA_RANGE = 0x3040, 0x30FF
_CODE_POINT_BITS = 21


def may_need_ngrams(texts: Strings) -> bool:
    """Return `False` only if none of `texts` contains a script that `expand_ngrams` handles."""
    return bool(pc.any(pc.match_substring_regex(texts, _SCRIPT_PREFILTER)).as_py())


def separate_script_runs(texts: Strings) -> Strings:
    """Return `texts` with spaces around each run of a script that `expand_ngrams` handles."""
    return pc.replace_substring_regex(texts, _SCRIPT_RUN, r" \1 ")


def expand_ngrams(tokens: Strings) -> tuple[pa.LargeListArray, Strings] | None:
    """Return the word indices of each of `tokens`, and the distinct words; `None` if no token needs n-grams.

    Chinese and Japanese give bigrams and single ideographs. Korean gives bigrams and the first syllable, which may
    be a complete stem. Thai and its relatives give trigrams. A shorter run, or any other token, is one word.
    """
    is_han, is_hangul, is_abugida = (
        as_numpy(pc.match_substring_regex(tokens, f"^[{script}]")) for script in (_HAN_AND_KANA, _HANGUL, _ABUGIDAS)
    )
    lengths = as_numpy(pc.utf8_length(tokens))
    is_split = ((is_han | is_hangul) & (lengths > 1)) | (is_abugida & (lengths > 3))
    if not is_split.any():
        return None
    split, unsplit = np.flatnonzero(is_split), np.flatnonzero(~is_split)
    text = to_bytes(tokens.take(split))[1].tobytes().decode()
    code_points = np.frombuffer(text.encode("utf-32-le") + bytes(8), "<u4").astype(np.int64)
    offsets = compute_offsets(lengths[split])
    runs = compute_row_indices(offsets)
    source_tokens, positions = split[runs], np.arange(len(text))
    remaining, characters = offsets[runs + 1] - positions, code_points[:-2]
    is_kana = (characters >= _KANA_RANGE[0]) & (characters <= _KANA_RANGE[1])
    starts = {
        1: np.flatnonzero(
            (is_han[source_tokens] & ~is_kana) | (is_hangul[source_tokens] & (positions == offsets[runs]))
        ),
        2: np.flatnonzero(~is_abugida[source_tokens] & (remaining >= 2)),
        3: np.flatnonzero(is_abugida[source_tokens] & (remaining >= 3)),
    }
    packed = np.concatenate([_pack_ngrams(code_points, first, size) for size, first in starts.items()])
    ngrams = pa.array(packed).dictionary_encode()
    words = pa.concat_arrays([tokens.take(unsplit), _unpack_ngrams(as_numpy(ngrams.dictionary))]).dictionary_encode()
    codes = as_numpy(words.indices)[np.append(np.arange(len(unsplit)), as_numpy(ngrams.indices) + len(unsplit))]
    token_indices = np.concatenate([unsplit, *(source_tokens[first] for first in starts.values())])
    word_offsets = compute_offsets(np.bincount(token_indices, minlength=len(tokens)))
    order = np.argsort(token_indices, kind="stable")
    return pa.LargeListArray.from_arrays(word_offsets, codes[order]), words.dictionary


def _pack_ngrams(code_points: Array, starts: Array, size: int) -> Array:
    return np.bitwise_or.reduce([code_points[starts + index] << index * _CODE_POINT_BITS for index in range(size)])


def _unpack_ngrams(packed: Array) -> Strings:
    code_points = (packed[:, None] >> np.arange(3) * _CODE_POINT_BITS) & ((1 << _CODE_POINT_BITS) - 1)
    return pa.array(code_points.astype("<u4").view("<U3").ravel()).cast(STRING)
