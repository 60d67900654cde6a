"""Result tables and their saving, shared by the command and the "Your own data" notebook."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from jofc._estimator import Embedding
from jofc.inputs.labels import align_labels
from jofc.io.sheets import split_name as split_name
from jofc.io.study import warn_if_by_position
from jofc.io.study_files import read as read
from jofc.io.write import check_destination, write_results
from jofc.matching.match_test import MatchTest
from jofc.partners.pairing import Pairing


def check_folder(
    folder: Any, names: Iterable[str], files: Iterable[Any], overwrite: bool = False
) -> list[Path]:
    """Raise ``ValueError`` if `save` would refuse to write the file ``names`` to ``folder``.

    Call it before a long computation. ``files`` are the inputs. Returns the earlier results that
    `save` would replace or remove.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     jofc.results.check_folder(directory, ["pairs.csv"], files=[])
    []
    """
    inputs = [split_name(file)[0] for file in files]
    return check_destination(Path(folder), names, inputs, overwrite, one_run=True)


def save(
    folder: Any, results: Mapping[str, Any], files: Iterable[Any], overwrite: bool = False
) -> list[Path]:
    """Write the ``results`` of one run on the input ``files``, and return the paths written.

    This is :func:`jofc.write_results` with ``one_run=True``.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     paths = jofc.results.save(directory, {"a.csv": pd.DataFrame([1])}, [])
    >>> [path.name for path in paths]
    ['a.csv']
    """
    inputs = [split_name(file)[0] for file in files]
    return write_results(folder, results, overwrite=overwrite, inputs=inputs, one_run=True)


def condition_names(paths: Sequence[Any]) -> list[str]:
    """Return each path's sheet, variable or file name, or the full paths if names repeat.

    Examples
    --------
    >>> jofc.results.condition_names(["data/text.csv", "study.xlsx::links"])
    ['text', 'links']
    """
    names = [split_name(path)[1] or Path(path).stem for path in paths]
    return names if len(set(names)) == len(names) else [str(path) for path in paths]


def coordinates_table(model: Embedding, names: Sequence[str]) -> pd.DataFrame:
    """Return the coordinates, with a row for each object, or for each object in each condition.

    Examples
    --------
    >>> model = jofc.JOFC().fit(jofc.experiments.gaussian(n=20, random_state=0).train)
    >>> list(jofc.results.coordinates_table(model, ["text", "links"]).columns)
    ['condition', 'dim1', 'dim2']
    """
    is_joint = isinstance(model.embedding_, list)
    embeddings = model.embedding_ if is_joint else [model.embedding_]
    tables = [
        pd.DataFrame(embedding, model.labels_, model.get_feature_names_out()).rename_axis("object")
        for embedding in embeddings
    ]
    if not is_joint:
        return tables[0]
    return _stack_conditions(tables, names)


def tabulate_all_coordinates(tables: Sequence[pd.DataFrame], names: Sequence[str]) -> pd.DataFrame:
    """Return the ``tables`` of :meth:`jofc.JOFC.fit_transform_all` as one table of coordinates.

    It has the column ``shared`` if any object is not shared, and ``partner`` if two conditions
    have different labels for the shared objects.

    Examples
    --------
    >>> Ds = jofc.experiments.gaussian(n=20, random_state=0).train
    >>> tables = jofc.JOFC().fit_transform_all(Ds, known=[(i, i + 1) for i in range(10)])
    >>> list(jofc.results.tabulate_all_coordinates(tables, ["text", "links"]).columns)
    ['condition', 'dim1', 'dim2', 'shared', 'partner']
    """
    shared_labels = [table.index[table.shared] for table in tables]
    if not shared_labels[0].equals(shared_labels[-1]):
        tables = [
            table.assign(partner=pd.Series(partners, labels, dtype=object))
            for table, labels, partners in zip(
                tables, shared_labels, shared_labels[::-1], strict=True
            )
        ]
    stacked = _stack_conditions(tables, names)
    return stacked.drop(columns="shared") if stacked.shared.all() else stacked


def _stack_conditions(tables: Sequence[pd.DataFrame], names: Sequence[str]) -> pd.DataFrame:
    """Return the rows of all ``tables``, indexed by object, with a first column ``condition``."""
    return pd.concat(tables, keys=names, names=["condition", "object"]).reset_index("condition")


def relatives_table(test: MatchTest, objects: pd.Index) -> pd.DataFrame:
    """Return each training object's group, named after the group's first member.

    Saved as CSV, the table is a sheet for :meth:`jofc.Study.groups`.

    Examples
    --------
    >>> with_duplicate = np.ix_(*[np.r_[:40, 0]] * 2)
    >>> Ds = [D[with_duplicate] for D in jofc.experiments.gaussian(n=40, random_state=0).train]
    >>> test = jofc.MatchTest(jofc.PrM(5)).fit(Ds)
    >>> jofc.results.relatives_table(test, pd.RangeIndex(41))["found group"].tolist()[-3:]
    [38, 39, 0]
    """
    first_by_member = {member: group[0] for group in test.groups_ for member in group}
    group_names = [first_by_member.get(label, label) for label in objects]
    return pd.DataFrame({"found group": group_names}, objects).rename_axis("object")


def pairs_table(
    test: MatchTest, Rs: Sequence[pd.DataFrame], names: Sequence[str], level: float
) -> pd.DataFrame:
    """Return a row for each new tuple: its labels, statistic, p-value and decision.

    Examples
    --------
    >>> data = jofc.experiments.gaussian(n=50, m=10, random_state=0)
    >>> test = jofc.MatchTest().fit(data.train)
    >>> Rs = [pd.DataFrame(R) for R in data.matched]
    >>> list(jofc.results.pairs_table(test, Rs, ["text", "links"], level=0.05).columns)
    ['statistic', 'pvalue', 'rejected']
    """
    test.check_level(level)
    statistics = test.statistics(test.check_new(Rs))
    table = pd.DataFrame({"statistic": statistics}).rename_axis("object")
    table["pvalue"] = test.calibrate(table.statistic)
    table["rejected"] = table.pvalue <= level
    if table.pvalue.hasnans:  # no decision is not the same as "not rejected"
        table["rejected"] = table.rejected.astype("boolean").mask(table.pvalue.isna())
    for index in reversed(range(1, len(Rs))):
        warn_if_by_position(Rs[index], Rs[0])
        labels = Rs[index].index
        if not labels.isin(table.index).all():  # show which label each row was paired with
            indexer = align_labels(
                labels, table.index, names[index], names[0], unmatched="position"
            )
            table.insert(0, f"object in {names[index]}", labels[indexer], allow_duplicates=True)
    return table


def candidates_table(
    test: MatchTest, Rs: Sequence[pd.DataFrame], names: Sequence[str], top: int
) -> pd.DataFrame:
    """Return the ``top`` candidates in each other condition for each new object of the first.

    Examples
    --------
    >>> data = jofc.experiments.gaussian(n=50, m=10, random_state=0)
    >>> test = jofc.MatchTest().fit(data.train)
    >>> Rs = [pd.DataFrame(R) for R in data.matched]
    >>> len(jofc.results.candidates_table(test, Rs, ["text", "links"], top=3))
    30
    """
    tables = [
        test.candidates(Rs[0], Rs[index], top, (0, index)).assign(condition=names[index])
        for index in range(1, len(Rs))
    ]
    columns = ["condition", "rank", "candidate", "statistic", "probability"]
    return pd.concat(tables).set_index("object")[columns]


def partners_table(pairing: Pairing, fdr: float) -> pd.DataFrame:
    """Return each unpaired object's partner, its probability, and whether ``fdr`` accepts it.

    Examples
    --------
    >>> Ds = jofc.experiments.gaussian(n=40, r=100, random_state=0).train
    >>> pairing = jofc.Pairing().fit(Ds, known=[(i, i) for i in range(20)])
    >>> list(jofc.results.partners_table(pairing, fdr=0.05).columns)
    ['partner', 'probability', 'accepted']
    """
    table = pairing.partners_.rename_axis("object")
    return table.assign(accepted=table.index.isin(pairing.accepted(fdr).index))


def audit_table(found: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """Return the result of :func:`jofc.audit` by descending probability, with named matrices.

    ``found`` is that result, and ``names`` replace D1, D2, ... in it.

    Examples
    --------
    >>> table = pd.DataFrame({"probability": [0.1, 0.9], "verdict": ["ok", "second sample in D2"]})
    >>> jofc.results.audit_table(table, ["muscle", "islet"]).verdict.tolist()
    ['second sample in islet', 'ok']
    """
    table = found.rename_axis("object")
    for column in table.columns.intersection(["verdict", "wrong_in"]):
        table[column] = table[column].str.replace(
            r"D(\d+)$", lambda match: names[int(match[1]) - 1], regex=True
        )
    return table.sort_values("probability", ascending=False, kind="stable")


def relabel_table(
    found: pd.DataFrame, files: Sequence[Any], labels: Sequence[pd.Series] = ()
) -> pd.DataFrame:
    """Return the corrections that :func:`jofc.audit` suggests: a row for each record to relabel.

    ``found`` is the result of the audit. Where the file at fault is unknown, the later file is
    made to agree with the earlier. With the ``labels`` of a :class:`jofc.Study`, IDs are spelled
    as in each file.

    Examples
    --------
    >>> D1, D2 = jofc.experiments.gaussian(n=100, r=100, random_state=0).train
    >>> swapped = np.r_[1, 0, 2:100]
    >>> audit_result = jofc.audit([D1, D2[np.ix_(swapped, swapped)]])
    >>> table = jofc.results.relabel_table(audit_result, ["a.csv", "b.csv"])
    >>> table.index.tolist(), table.present_label.tolist(), table.suggested_label.tolist()
    (['b.csv', 'b.csv'], [0, 1], [1, 0])
    """
    rows = []
    for index, present_label, suggested_label, probability, is_at_fault in found.attrs["relabel"]:
        if labels:
            present_label = labels[index].get(present_label, present_label)
            suggested_label = labels[index].get(suggested_label, suggested_label)
        file_at_fault = "yes" if is_at_fault else "cannot tell"
        rows.append((str(files[index]), present_label, suggested_label, probability, file_at_fault))
    columns = ["file", "present_label", "suggested_label", "probability", "file_at_fault"]
    return pd.DataFrame(rows, columns=columns).convert_dtypes().set_index("file")
