"""Words that headers use for labels, features and quantities, and the forms of labels."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

MIN_VARYING_LABELS = 3  # with unique letters and one punctuation, to show that letters may vary
MIN_SERIAL_WIDTH = 3  # digits of an accession number
MAX_TRIED_AFFIXES = 50  # the most frequent ones, when looking for labels in parallel groups

_SAMPLE_NOUN_PATTERN = re.compile(
    r"(id|label|name|rowname|index|object|sample|subject|patient|item|no|number|ref)s?|unnamed: 0",
    re.I,
)
_FEATURE_NOUN_PATTERN = re.compile(
    r"(gene|protein|prot|probe|peptide|transcript|feature|metabolite|compound|lipid|marker|peak"
    r"|otu|asv|taxon|species|symbol|entrez|ens[a-z]*|cg|mir|rs|mz|m/z|wavelength|accession|uniprot)s?",
    re.I,
)
_QUANTITY_PATTERN = re.compile(
    r"intensity|counts?|spectral|ibaq|(max)?lfq|tpm|[fr]pkm|area|height|signal|pval(ue)?|peptides"
    r"|quantity|raw|norm(ali[sz]ed)?"
)
# Numbers about the features, which stand beside the samples.
_ANNOTATION_PATTERN = re.compile(
    r"length|start|end|stop|position|chr(om(osome)?)?|entrez|id|index|mean|median|sd|stdev|min|max"
    r"|lod|loq|score|[pq]val(ue)?|padj|fdr|fc|fold|stat|m/z|mz(min|max|med)?|rt(min|max|med)?"
    r"|retention|mass|weight|charge|coverage|peptides|sequences|npeaks|gc"
)
# Numbers about the samples, which stand beside the features.
SAMPLE_ANNOTATION_PATTERN = re.compile(
    r"label|class|group|condition|target|batch|plate|dose|age|sex|((run|injection).?)?order", re.I
)
# Rows in which STAR and HTSeq count the reads of no feature, and totals of the features.
NON_FEATURE_PATTERN = re.compile(
    r"N_(unmapped|multimapping|noFeature|ambiguous)|__[a-z]\w+|(?i:(grand )?totals?|sum)"
    r"|no_feature|ambiguous|too_low_aQual|not_aligned|alignment_not_unique"
)
_WORD_PATTERN = re.compile(r"m/z|[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_DIGITS_PATTERN = re.compile(r"\d+")
_ALPHANUMERIC_PATTERN = re.compile(r"[^\W_]+")
_WORD_SEPARATOR_PATTERN = re.compile(r"[ _.-]+")


def is_label_heading(heading: str) -> bool:
    """Return whether ``heading`` is one for a line of labels, such as "Sample ID" or "gene"."""
    if _SAMPLE_NOUN_PATTERN.fullmatch(heading):
        return True
    words = _split_words(heading)
    if not words or has_digit(heading):
        return False
    noun = words[-1]
    return bool(_SAMPLE_NOUN_PATTERN.fullmatch(noun) or _FEATURE_NOUN_PATTERN.fullmatch(noun))


def is_feature_name(text: str) -> bool:
    """Return whether ``text`` has a word for a kind of feature, as "Hugo_Symbol" does."""
    return any(map(_FEATURE_NOUN_PATTERN.fullmatch, _split_words(text)))


def starts_with_feature_noun(label: str) -> bool:
    """Return whether the first word of ``label`` is a kind of feature, as in "gene12"."""
    return any(map(_FEATURE_NOUN_PATTERN.fullmatch, _split_words(label)[:1]))


def is_annotation_name(label: str) -> bool:
    """Return whether ``label`` has a word for a number about the features, such as "Length"."""
    words = _split_words(label)
    if has_digit(label):  # as "30min" and "ID7" name samples
        return "log" in words
    return any(map(_ANNOTATION_PATTERN.fullmatch, words))


def list_quantity_words(text: str) -> tuple[str, ...]:
    """Return the words of ``text`` that name a measured quantity, as both of "LFQ intensity" do."""
    return tuple(filter(_QUANTITY_PATTERN.fullmatch, re.findall("[a-z]+", text.lower())))


def has_digit(label: str) -> bool:
    """Return whether ``label`` contains a digit."""
    return _DIGITS_PATTERN.search(label) is not None


def get_form(label: str) -> str:
    """Return ``label`` in lower case and with 0 for each number: "s0" for S001 and S17."""
    return _DIGITS_PATTERN.sub("0", label.casefold())


def infer_forms(labels: Sequence[str]) -> np.ndarray:
    """Return each label's form, or only its punctuation where such labels vary in their letters.

    So the barcodes AB-A1X9-01 and C3-AA2Q-01 have one form if there are several like them.
    """
    forms = list(map(get_form, labels))
    form_counts = Counter(forms)
    # A coarse form has 0 for each word too. Only labels with a number have one.
    coarse_forms = {
        form: _ALPHANUMERIC_PATTERN.sub("0", form) for form in form_counts if "0" in form
    }
    n_varying = Counter(coarse_forms[form] for form in coarse_forms if form_counts[form] == 1)
    replacements = {
        form: coarse_form
        for form, coarse_form in coarse_forms.items()
        if n_varying[coarse_form] >= MIN_VARYING_LABELS
    }
    return np.array([replacements.get(form, form) for form in forms], dtype=object)


def iter_parallel_groups(labels: Sequence[str]) -> Iterator[dict[str, list[int]]]:
    """Yield groups of labels that repeat the same names with different prefixes or suffixes.

    The keys are templates such as "iBAQ *", and the values are indices. Large groups come first.
    """
    indices_by_template = _index_by_template(labels)
    largest_groups = sorted(indices_by_template.values(), key=len, reverse=True)
    for names in largest_groups[:MAX_TRIED_AFFIXES]:
        groups = {
            template: [indices[name] for name in names]
            for template, indices in indices_by_template.items()
            if names.keys() <= indices.keys()
        }
        if len(names) > 1 and len(groups) > 1:
            yield groups


def are_serial_names(labels: Sequence[str]) -> bool:
    """Return whether the labels have one form, whose first number counts up or has one width."""
    if len(set(map(get_form, labels))) > 1 or not has_digit(labels[0]):
        return False
    numbers = [_DIGITS_PATTERN.findall(label)[0] for label in labels]
    widths = set(map(len, numbers))
    is_counting = (np.diff(list(map(int, numbers))) == 1).all()
    has_fixed_width = len(widths) == 1 and min(widths) >= MIN_SERIAL_WIDTH
    return bool(is_counting or has_fixed_width)


def _index_by_template(labels: Sequence[str]) -> dict[str, dict[str, int]]:
    """Return for each template, such as "iBAQ *", its labels' indices by the text for the *."""
    indices_by_template: dict[str, dict[str, int]] = defaultdict(dict)
    for index, label in enumerate(labels):
        indices_by_template["*"][label] = index
        for separator in _WORD_SEPARATOR_PATTERN.finditer(label):
            start, end = separator.span()
            prefix = label[:end]
            suffix = label[start:]
            indices_by_template[f"{prefix}*"][label[end:]] = index
            indices_by_template[f"*{suffix}"][label[:start]] = index
    return indices_by_template


def _split_words(text: str) -> list[str]:
    """Return the words of ``text`` in lower case, also splitting at a capital as in "GeneID"."""
    return [word.lower() for word in _WORD_PATTERN.findall(text)]
