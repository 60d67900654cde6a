"""The data and protocols of the book's experiments."""

from jofc.experiments.correlation import run_correlation_check as run_correlation_check
from jofc.experiments.datasets import DataUnavailable as DataUnavailable
from jofc.experiments.datasets import digit_classes as digit_classes
from jofc.experiments.datasets import load_brain as load_brain
from jofc.experiments.datasets import load_digits as load_digits
from jofc.experiments.datasets import load_independent_studies as load_independent_studies
from jofc.experiments.datasets import load_lung_tumours as load_lung_tumours
from jofc.experiments.datasets import load_mice as load_mice
from jofc.experiments.datasets import load_tumours as load_tumours
from jofc.experiments.datasets import load_wikipedia as load_wikipedia
from jofc.experiments.records import claims as claims
from jofc.experiments.records import recompute as recompute
from jofc.experiments.replicates import object_interval as object_interval
from jofc.experiments.replicates import replicate as replicate
from jofc.experiments.replicates import with_margin as with_margin
from jofc.experiments.simulate import Sample as Sample
from jofc.experiments.simulate import dirichlet as dirichlet
from jofc.experiments.simulate import gaussian as gaussian
from jofc.experiments.simulate import split as split
from jofc.experiments.studies import method_study as method_study
from jofc.experiments.studies import mixup_study as mixup_study
from jofc.experiments.studies import nested_study as nested_study
from jofc.experiments.studies import partner_study as partner_study
from jofc.experiments.studies import weight_study as weight_study
