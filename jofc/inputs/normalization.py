"""Normalisation of labels that name the same objects in different spellings."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, product, takewhile

_LAST_WORD_PATTERN = re.compile(r"[-_. ]+[^-_. ]*$")
_AFTER_FIRST_NUMBER_PATTERN = re.compile(r"(?<=\d)\D.*")
_WORD_PATTERN = re.compile(r"[^\W_]+")
_LETTERS_OR_DIGITS_PATTERN = re.compile(r"[^\W\d_]+|\d+")


def normalize_labels(first: list[str], second: list[str]) -> tuple[list[str], list[str]]:
    """Return both lists of labels in the weakest normalisation under which they match.

    Suffixes are dropped only if that matches more further labels than matched with them. Where
    most labels agree in their suffix, it is part of the ID: ``P7-01`` is then not ``P7-11``.
    """
    best_keys = (first, second)
    folded_keys = (_fold_case(first), _fold_case(second))
    are_unique = all(len(set(keys)) == len(keys) for keys in folded_keys)
    if are_unique and _count_shared(folded_keys) > _count_shared(best_keys):
        best_keys = folded_keys

    first_options = [first]
    second_options = [second]
    normalizations = zip(iter_stems(first), iter_stems(second), strict=True)
    for first_stems, second_stems in normalizations:
        if len(set(first_stems)) == len(first):
            first_options.append(first_stems)
        if len(set(second_stems)) == len(second):
            second_options.append(second_stems)
        keys = max(product(first_options, second_options), key=_count_shared)
        if _count_shared(keys) > 2 * _count_shared(best_keys):
            best_keys = keys
    return best_keys


def iter_stems(labels: list[str]) -> Iterator[list[str]]:
    """Yield the case-folded labels: whole, and then with ever longer suffixes removed."""
    folded_labels = _fold_case(labels)
    yield folded_labels
    common_suffix = _find_common_suffix(folded_labels)
    yield [label.removesuffix(common_suffix) for label in folded_labels]
    yield [_LAST_WORD_PATTERN.sub("", label) for label in folded_labels]
    yield [_AFTER_FIRST_NUMBER_PATTERN.sub("", label) for label in folded_labels]


def is_probable_reordering(first: list[str], second: list[str]) -> bool:
    """Return whether shared parts of the labels identify most rows, but in a different order."""
    first_tokens = _split_tokens(first)
    second_tokens = _split_tokens(second)
    first_counts = Counter(chain.from_iterable(first_tokens))
    second_counts = Counter(chain.from_iterable(second_tokens))
    # A token that identifies objects is equally frequent in both lists; a plate number is not.
    shared_tokens = {token for token, _ in first_counts.items() & second_counts.items()}
    first_rows = _index_labels_by_unique_key(first_tokens, shared_tokens)
    second_rows = _index_labels_by_unique_key(second_tokens, shared_tokens)
    shared_keys = first_rows.keys() & second_rows.keys()
    is_same_order = all(first_rows[key] == second_rows[key] for key in shared_keys)
    return len(shared_keys) > len(first) / 2 and not is_same_order


def _fold_case(labels: list[str]) -> list[str]:
    """Return the labels in lower case and without surrounding white space."""
    return [label.strip().casefold() for label in labels]


def _count_shared(keys: tuple[list[str], list[str]]) -> int:
    """Count the non-empty keys that both lists contain."""
    first, second = keys
    return len(set(first).intersection(second) - {""})


def _split_tokens(labels: list[str]) -> list[list[str]]:
    """Split each label into words and runs of letters or digits, without the common affixes."""
    folded_labels = [label.casefold() for label in labels]
    prefix = _find_common_prefix(folded_labels).rstrip("0123456789")
    suffix = _find_common_suffix(folded_labels)
    tokens_by_label = []
    for label in folded_labels:
        core = label.removeprefix(prefix).removesuffix(suffix)
        tokens = _WORD_PATTERN.findall(core) + _LETTERS_OR_DIGITS_PATTERN.findall(core)
        tokens_by_label.append([token.lstrip("0") for token in tokens])
    return tokens_by_label


def _index_labels_by_unique_key(
    tokens_by_label: list[list[str]], shared_tokens: set[str]
) -> dict[tuple[str, ...], int]:
    """Return the index of each label by its key, omitting empty and repeated keys.

    A label's key is the tuple of its tokens that are in ``shared_tokens``.
    """
    keys = [tuple(filter(shared_tokens.__contains__, tokens)) for tokens in tokens_by_label]
    key_counts = Counter(keys)
    return {key: index for index, key in enumerate(keys) if key and key_counts[key] == 1}


def _find_common_prefix(labels: list[str]) -> str:
    """Return the longest prefix of all the labels."""
    columns = zip(*labels, strict=False)
    constant_columns = takewhile(lambda characters: len(set(characters)) == 1, columns)
    return "".join(characters[0] for characters in constant_columns)


def _find_common_suffix(labels: list[str]) -> str:
    """Return the longest suffix of all the labels that does not start with a digit."""
    reversed_labels = [label[::-1] for label in labels]
    return _find_common_prefix(reversed_labels)[::-1].lstrip("0123456789")
