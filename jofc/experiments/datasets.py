"""Real data sets that measure the same objects in several ways, downloaded and verified."""

import logging
import os
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.io import loadmat
from sklearn import datasets

from jofc.inputs.arrays import canonicalize_nans
from jofc.inputs.measures import dissimilarity

with warnings.catch_warnings():  # in a notebook, its progress bar asks for widgets on import
    warnings.filterwarnings("ignore", "IProgress not found")
    import pooch


class RemoteFile(NamedTuple):
    """The URL of a data file, and its expected SHA-256 digest."""

    url: str
    sha256: str


GITHUB_URL = "https://raw.githubusercontent.com"
BRAIN_FILE = RemoteFile(
    f"{GITHUB_URL}/cshen6/MMSJ/cd8c7fbb1aff26ad60d2d05ca024c7b7ec677487/Data/BrainCP.mat",
    "96d28f92fd76361a8aa10d66102e9639738a405b0dc5ac5068f662b2740e0562",
)
WIKIPEDIA_FILE = RemoteFile(
    f"{GITHUB_URL}/adalisan/JOFC-GraphMatch/45e920628f611c3c8cfd22747413dd098ec0d301"
    "/data/wiki_adj.RData",
    "b7d076c3c0a13024eb8811638cb43c3439b30ad2dfa456a77d0f033b3baaf215",
)
MICE_FILE = RemoteFile(
    f"{GITHUB_URL}/kbroman/lineup2/55a6ef542285ca62cc8d15f6d588e2359e5c6374/data/lineup2ex.RData",
    "9c6cd6f3ccaef3a834ed1503a485181cc2100ba9333370ba9bc9677c8196869f",
)
TUMOURS_FILE = RemoteFile(
    f"{GITHUB_URL}/cran/r.jive/4cdcef90c7064fbbd087adc345c5090be2efbbd5/data/BRCA_data.rda",
    "c4b6896dc776f57df5349737133c304eb1f81b81bf995efe87709d64f3e6f79e",
)
LUNG_TUMOURS_FILE = RemoteFile(
    f"{GITHUB_URL}/songxiaoyu/iProFun/6a0e1c39f830f6c2bd7ff69727a4ff78a4c4056d"
    "/data/lscc_iProFun_Data.rda",
    "a2604422511728835a0bf47017d9b93727aa088ef06bcc4b47416e7baf0fcdef",
)
MIXOMICS_URL = f"{GITHUB_URL}/mixOmicsTeam/mixOmics/7e5939875fc8ebeee698939b9d02e823cdea775b/data"
NUTRIMOUSE_FILE = RemoteFile(
    f"{MIXOMICS_URL}/nutrimouse.rda",
    "3c6212f3f13feb88e3ff8e48c855a284d496cf60ca1b53c7e5913978bf8261fc",
)
LIVER_TOXICITY_FILE = RemoteFile(
    f"{MIXOMICS_URL}/liver.toxicity.rda",
    "af7c3865a437bc616eba63fac2a63e63d1acb234387e87730c97ee8cb5ead65d",
)
DOUBS_FILE = RemoteFile(
    f"{GITHUB_URL}/cran/ade4/f9e6e984a10eaa7d4be77d114644b24679fbdbc7/data/doubs.rda",
    "dc0216a26f57ce698b741fee8dc0cb0c1f0b1539bd1cc090ff4d7f8bd0c247ee",
)
VEGAN_URL = f"{GITHUB_URL}/cran/vegan/26a2f46b2a3434c211c2d445678c101bb0b462e1/data"
MITE_SPECIES_FILE = RemoteFile(
    f"{VEGAN_URL}/mite.rda", "072aabb3f03ee7a364ce8ac4b9e3a022cbac087dedb48b785ffd4ec36433e361"
)
MITE_ENVIRONMENT_FILE = RemoteFile(
    f"{VEGAN_URL}/mite.env.rda", "a6dea903a01176852ca601af1ab1815c11a3be9f8737dee9051ed23919a74eec"
)
SNARE_URL = f"{GITHUB_URL}/rsinghlab/SCOT/14649be6e14017dcfe7ba619091b33d1df55f6a9/data/SNARE"
SNARE_CHROMATIN_FILE = RemoteFile(
    f"{SNARE_URL}/SNAREseq_atac_feat.npy",
    "80d685b6517c100a7fd612846ad38209b64ed9caf095d1630af5a1d7797bd79c",
)
SNARE_RNA_FILE = RemoteFile(
    f"{SNARE_URL}/SNAREseq_rna_feat.npy",
    "a8a2c2bbfc036dea5b350d01dd2180b93bb3b1c0008bed49493080348da96a9b",
)

N_DOWNLOAD_RETRIES = 3  # after 1, 2 and 3 seconds
MAX_WIKIPEDIA_PATH_LENGTH = 4
WIKIPEDIA_LONG_PATH_DISSIMILARITY = 6.0  # replaces longer and infinite path lengths
DIGIT_INK_THRESHOLD = 7  # pixel values run from 0 to 16


def load_brain() -> list[np.ndarray]:
    """Load the dissimilarities among 42 people, in resting-state brain activity and in personality.

    The file is read from the directory ``JOFC_DATA`` or else from the cache. If it is in neither,
    it is downloaded, unless ``JOFC_OFFLINE`` is set.

    Returns
    -------
    list of two arrays of shape (42, 42)
        Brain activity, then personality.

    Raises
    ------
    DataUnavailable
        If the file is not available locally and cannot be downloaded.
    ValueError
        If the file is corrupt.

    References
    ----------
    Adelstein et al. (2011), PLoS ONE 6(11), e27633. Matrices prepared by Youngser Park.

    Examples
    --------
    >>> brain, personality = jofc.experiments.load_brain()
    >>> brain.shape
    (42, 42)
    """
    data = loadmat(fetch_file(BRAIN_FILE))
    return [np.ascontiguousarray(data[name], dtype=np.float64) for name in ("distC", "distP")]


def load_wikipedia() -> list[np.ndarray]:
    """Load path lengths among 1,382 Wikipedia articles near "Algebraic geometry", in two languages.

    Articles more than four links apart, or not connected, have dissimilarity 6. The file is
    located as for `load_brain`, with the same errors.

    Returns
    -------
    list of two arrays of shape (1382, 1382)
        English, then French.

    References
    ----------
    Collected by Marchette, Park, Priebe, Shen and Sun, for non-commercial use with citation.
    The dissimilarity is that of Shen, Vogelstein and Priebe, arXiv:1412.4098.

    Examples
    --------
    >>> english, french = jofc.experiments.load_wikipedia()
    >>> np.unique(french)
    array([0., 1., 2., 3., 4., 6.])
    """
    adjacency_matrices = _read_r_data(WIKIPEDIA_FILE)
    Ds = []
    for name in ("en_a", "fr_a"):
        path_lengths = dissimilarity(np.asarray(adjacency_matrices[name]), "path")
        is_short = path_lengths <= MAX_WIKIPEDIA_PATH_LENGTH
        Ds.append(np.where(is_short, path_lengths, WIKIPEDIA_LONG_PATH_DISSIMILARITY))
    return Ds


def load_mice() -> list[pd.DataFrame]:
    """Load the expression of 200 genes in two tissues of about 500 mice, five of them mislabelled.

    These are measurements, with some NaN, and not yet dissimilarities. The file is located as for
    `load_brain`, with the same errors.

    Returns
    -------
    list of two DataFrames, of shapes (498, 200) and (499, 200)
        Muscle, then pancreatic islets, with a row for each mouse.

    References
    ----------
    Broman et al. (2015), G3 5(10), 2177-2186. From Karl Broman's R package lineup2 (GPL-3).

    Examples
    --------
    >>> muscle, islet = jofc.experiments.load_mice()
    >>> len(muscle.index.intersection(islet.index))
    497
    """
    tissues = _read_r_data(MICE_FILE)["lineup2ex"]
    return [
        pd.DataFrame(
            canonicalize_nans(table.to_numpy()),
            index=table.index.map(str),
            columns=table.columns.map(str),
        )
        for table in (tissues["gastroc"], tissues["islet"])
    ]


def load_tumours() -> list[pd.DataFrame]:
    """Load three assays of 348 breast tumours, each labelled by its own barcodes.

    These are measurements. The barcodes agree in their first 16 characters. The file is located
    as for `load_brain`, with the same errors.

    Returns
    -------
    list of three DataFrames, of shapes (348, 645), (348, 574) and (348, 423)
        mRNA, methylation and miRNA, with a row for each tumour.

    References
    ----------
    The Cancer Genome Atlas Network (2012), Nature 490, 61-70. Prepared by Lock and Dunson (2013),
    Bioinformatics 29(20), 2610-2616, and taken from the R package r.jive (GPL-3).

    Examples
    --------
    >>> mrna, methylation, mirna = jofc.experiments.load_tumours()
    >>> mrna.index[0], methylation.index[0]
    ('TCGA.A1.A0SH.01A.11R.A084.07', 'TCGA.A1.A0SH.01A')
    """
    assays = _read_r_data(TUMOURS_FILE)["Data"].values()  # each has a column for each tumour
    return [
        pd.DataFrame(assay.to_numpy().T, index=assay["dim_1"].to_numpy().tolist())
        for assay in assays
    ]


def load_lung_tumours() -> list[pd.DataFrame]:
    """Load three assays of 108 lung squamous tumours, which share most of their gene names.

    These are measurements, with NaN where a value is missing. The file is located as for
    `load_brain`, with the same errors.

    Returns
    -------
    list of three DataFrames, of shapes (108, 699), (108, 551) and (108, 709)
        RNA, protein and copy number, with a row for each tumour, in one order.

    References
    ----------
    Satpathy et al. (2021), Cell 184(16), 4348-4371, for the Clinical Proteomic Tumor Analysis
    Consortium. Taken from Xiaoyu Song's R package iProFun (MIT).

    Examples
    --------
    >>> rna, protein, copy_number = jofc.experiments.load_lung_tumours()
    >>> rna.shape
    (108, 699)
    """
    data = _read_r_data(LUNG_TUMOURS_FILE)
    by_gene = [data[name].set_index("geneSymbol") for name in ("rna", "protein", "cnv")]
    return [
        pd.DataFrame(
            canonicalize_nans(table.to_numpy(float).T),
            index=table.columns.map(str),
            columns=table.index.map(str).rename(None),
        ).sort_index()
        for table in by_gene
    ]


def load_independent_studies() -> dict[str, list[pd.DataFrame]]:
    """Load five studies that had no part in choosing the constants of any method.

    These are measurements. The files are located as for `load_brain`, with the same errors.

    Returns
    -------
    dict of lists of two DataFrames
        By the study's name. Row i of both tables is one object.

        - "nutrimouse": genes and liver lipids of 40 mice.
        - "liver": genes and clinical chemistry of 64 rats.
        - "Doubs": fish and environment at 30 river sites.
        - "mites": species and environment of 70 soil cores. The second table has categories.
        - "SNARE-seq": chromatin and RNA of 1,047 cells, in 19 and 10 reduced features.

    References
    ----------
    Martin et al. (2007), Hepatology 45, 767-777, and Bushel et al. (2007), BMC Systems Biology 1,
    15; both from the R package mixOmics (GPL).

    Verneaux (1973), thesis, Besançon; from the R package ade4 (GPL).

    Borcard and Legendre (1994), Environmental and Ecological Statistics 1, 37-61; from the R
    package vegan (GPL-2).

    Chen et al. (2019), Nature Biotechnology 37, 1452-1457; as prepared for SCOT (MIT) by Demetci
    et al. (2022), Journal of Computational Biology 29(1), 3-18.

    Examples
    --------
    >>> fish, environment = jofc.experiments.load_independent_studies()["Doubs"]
    >>> fish.shape, environment.shape
    ((30, 27), (30, 11))
    """
    nutrimouse = _read_r_data(NUTRIMOUSE_FILE)["nutrimouse"]
    liver = _read_r_data(LIVER_TOXICITY_FILE)["liver.toxicity"]
    doubs = _read_r_data(DOUBS_FILE)["doubs"]
    mite_species = _read_r_data(MITE_SPECIES_FILE)["mite"]
    mite_environment = _read_r_data(MITE_ENVIRONMENT_FILE)["mite.env"]
    snare_paths = map(fetch_file, (SNARE_CHROMATIN_FILE, SNARE_RNA_FILE))
    return {
        "nutrimouse": [nutrimouse["gene"], nutrimouse["lipid"]],
        "liver": [liver["gene"], liver["clinic"]],
        "Doubs": [doubs["fish"], doubs["env"]],
        "mites": [mite_species, mite_environment],
        "SNARE-seq": [pd.DataFrame(np.load(path)) for path in snare_paths],
    }


def load_digits() -> list[np.ndarray]:
    """Load dissimilarities among the top halves and among the bottom halves of handwritten digits.

    The 8 by 8 images come with scikit-learn, so nothing is downloaded.

    Returns
    -------
    list of two arrays of shape (1797, 1797)
        Euclidean distance on the top four pixel rows, then Jaccard distance on the bottom four,
        in which a pixel above 7 counts as ink.

    Examples
    --------
    >>> top, bottom = jofc.experiments.load_digits()
    >>> top.shape
    (1797, 1797)
    """
    top_pixels, bottom_pixels = np.hsplit(datasets.load_digits().data, 2)
    D_top = dissimilarity(top_pixels)
    D_bottom = dissimilarity(bottom_pixels > DIGIT_INK_THRESHOLD, "jaccard")
    return [np.asarray(D_top), np.asarray(D_bottom)]


def digit_classes() -> np.ndarray:
    """Return the class, 0 to 9, of each object of `load_digits`.

    Returns
    -------
    integer array of shape (1797,)

    Examples
    --------
    >>> jofc.experiments.digit_classes()[:4]
    array([0, 1, 2, 3])
    """
    return datasets.load_digits().target


class DataUnavailable(OSError):
    """Raised if a data file is not available locally and cannot be downloaded.

    Examples
    --------
    >>> try:
    ...     Ds = jofc.experiments.load_brain()
    ... except jofc.experiments.DataUnavailable:
    ...     Ds = jofc.experiments.load_digits()
    >>> len(Ds)
    2
    """


def fetch_file(remote_file: RemoteFile) -> Path:
    """Return the path of a verified copy of ``remote_file``: in JOFC_DATA, cached or downloaded.

    Raises ``ValueError`` if the copy is corrupt, and ``DataUnavailable`` if the download fails or
    JOFC_OFFLINE forbids it.
    """
    url, sha256 = remote_file
    filename = url.rpartition("/")[2]
    cache_directory = Path(pooch.os_cache("jofc"))
    directories = [cache_directory]
    if data_directory := os.environ.get("JOFC_DATA"):
        directories.insert(0, Path(data_directory).expanduser())
    for directory in directories:
        path = directory / filename
        if not path.is_file():
            continue
        if pooch.file_hash(str(path)) != sha256:
            raise ValueError(f"{path} is corrupt: its SHA-256 is wrong. Delete it, and retry.")
        return path

    advice = f"Download {url} into a directory, and set JOFC_DATA to that directory."
    if os.environ.get("JOFC_OFFLINE", "") not in ("", "0"):
        raise DataUnavailable(
            f"{filename} is not available locally, and JOFC_OFFLINE is set. {advice}"
        )
    try:
        return _download_file(remote_file, cache_directory / filename)
    except ValueError as error:
        raise ValueError(
            f"The download of {filename} is corrupt and was not kept. {advice}"
        ) from error
    except OSError as error:
        raise DataUnavailable(
            f"The download of {filename} failed or is incomplete ({type(error).__name__}). {advice}"
        ) from error


def _download_file(remote_file: RemoteFile, path: Path) -> Path:
    """Download ``remote_file`` to ``path`` without logging, and return the absolute path."""
    logger = pooch.get_logger()
    original_level = logger.level
    logger.setLevel(logging.WARNING)  # Pooch logs to stderr, which would fail the book's build
    try:
        # Pooch writes to a temporary file, and moves it to `path` only if the hash matches.
        fetcher = pooch.create(
            path.parent,
            base_url="",
            registry={path.name: remote_file.sha256},
            urls={path.name: remote_file.url},
            retry_if_failed=N_DOWNLOAD_RETRIES,
        )
        return Path(fetcher.fetch(path.name))
    finally:
        logger.setLevel(original_level)


def _read_r_data(remote_file: RemoteFile) -> dict[str, Any]:
    """Fetch an RData file, and return its objects by name."""
    import rdata  # slow to import

    return rdata.read_rda(fetch_file(remote_file), default_encoding="ascii")
