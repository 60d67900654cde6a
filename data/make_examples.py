"""Write the synthetic example files: 60 objects, and 8 new pairs of which the last 3 mismatch."""

from pathlib import Path

import numpy as np
import pandas as pd

import jofc

OUTPUT_DIRECTORY = Path(__file__).parent
N_TRAINING = 60
N_NEW = 8
N_MISMATCHED = 3
N_KNOWN_PAIRS = 30
N_RECORDS = N_TRAINING + N_NEW  # in each condition
N_OBJECTS = N_RECORDS + N_MISMATCHED  # a mismatched pair measures two objects

N_STUDY_FACTORS = 6
N_GENES = 40
N_PROTEINS = 25
SAMPLES_PER_PLATE = 20
SAMPLES_PER_RUN = 30
SWAPPED_INDICES = [40, 51]  # the protein records of S41 and S52


def get_second_condition_indices() -> np.ndarray:
    """Return the index of the object that each record of the second condition measures."""
    return np.r_[: N_RECORDS - N_MISMATCHED, N_RECORDS:N_OBJECTS]


def write_matrices(rng: np.random.Generator) -> None:
    """Write two dissimilarity matrices, the rows of their new objects, and the known pairs."""
    factors = rng.normal(size=(N_OBJECTS, 3)) * [1.2, 1, 0.7]
    first_features = factors[:N_RECORDS] + 0.25 * rng.normal(size=(N_RECORDS, 3))
    loadings = rng.normal(size=(3, 12))
    second_features = np.tanh(factors[get_second_condition_indices()] @ loadings / 3)
    second_features += 0.15 * rng.normal(size=second_features.shape)

    training_labels = [f"s{i:02}" for i in range(1, N_TRAINING + 1)]
    new_labels = [f"new{i}" for i in range(1, N_NEW + 1)]
    conditions = [("a", first_features, "euclidean"), ("b", 100 * second_features, "manhattan")]
    for name, features, metric in conditions:
        table = pd.DataFrame(features, index=training_labels + new_labels)
        D = jofc.dissimilarity(table, metric).round(2)
        D.loc[training_labels, training_labels].to_csv(OUTPUT_DIRECTORY / f"example_{name}.csv")
        D.loc[new_labels, training_labels].to_csv(OUTPUT_DIRECTORY / f"example_new_{name}.csv")

    known_labels = training_labels[:N_KNOWN_PAIRS]
    known_pairs = pd.DataFrame({"in a": known_labels, "in b": known_labels})
    known_pairs.to_csv(OUTPUT_DIRECTORY / "example_known.csv", index=False)


def write_study(rng: np.random.Generator) -> None:
    """Write a sample sheet, RNA counts and protein levels, as a laboratory would export them."""
    factors = rng.normal(size=(N_OBJECTS, N_STUDY_FACTORS))
    sample_ids = [f"S{i:02}" for i in range(1, N_RECORDS + 1)]
    sample_sheet = pd.DataFrame(
        {
            "sample": sample_ids[:N_TRAINING],
            "plate": np.repeat(list("ABC"), SAMPLES_PER_PLATE),
            "site": np.where(factors[:N_TRAINING, 0] > 0, "north", "south"),
        }
    )
    sample_sheet.to_csv(OUTPUT_DIRECTORY / "example_sheet.tsv", sep="\t", index=False)

    log_expression = simulate_levels(rng, factors[:N_RECORDS], N_GENES, baseline=4)
    counts = rng.poisson(np.exp(log_expression))
    run_labels = [
        f"run{1 + i // SAMPLES_PER_RUN}.{sample_id}.L{1 + i % 2}"
        for i, sample_id in enumerate(sample_ids)
    ]
    genes = pd.Index([f"gene{i}" for i in range(1, N_GENES + 1)], name="gene")
    rna = pd.DataFrame(counts.T, index=genes, columns=run_labels)
    rna.iloc[:, :N_TRAINING].to_csv(OUTPUT_DIRECTORY / "example_rna.tsv", sep="\t")
    rna.iloc[:, N_TRAINING:].to_csv(OUTPUT_DIRECTORY / "example_new_rna.tsv", sep="\t")

    object_indices = get_second_condition_indices()
    object_indices[SWAPPED_INDICES] = SWAPPED_INDICES[::-1]
    protein_levels = simulate_levels(rng, factors[object_indices], N_PROTEINS, baseline=10)
    protein_labels = pd.Index([f"MS-{sample_id}" for sample_id in sample_ids], name="sample")
    protein_names = [f"protein{i}" for i in range(1, N_PROTEINS + 1)]
    protein = pd.DataFrame(protein_levels.round(2), index=protein_labels, columns=protein_names)
    protein[:N_TRAINING].to_csv(OUTPUT_DIRECTORY / "example_protein.csv")
    protein[N_TRAINING:].to_csv(OUTPUT_DIRECTORY / "example_new_protein.csv")


def simulate_levels(
    rng: np.random.Generator, factors: np.ndarray, n_features: int, baseline: float
) -> np.ndarray:
    """Return ``n_features`` random linear functions of ``factors``, with Gaussian noise."""
    loadings = rng.normal(size=(factors.shape[1], n_features))
    noise = rng.normal(size=(len(factors), n_features))
    return baseline + factors @ loadings / 2 + 0.4 * noise


def main() -> None:
    """Write all the example files, from one seeded generator."""
    rng = np.random.default_rng(0)
    write_matrices(rng)
    write_study(rng)


if __name__ == "__main__":
    main()
