"""The audit: which of the objects that were measured in several assays carry a wrong label.

One object's measurements in one assay are a *record*. The steps, with their modules:

1. `assays`: validate the input, and put the records of all assays in one order. `features`
   prepares the measurements, if there are any.
2. `scores`: score each record of one assay against each record of another, in several ways.
3. `ratios`: mix and calibrate the scores to likelihood ratios, within any `batches`.
4. `odds`: weigh the hypotheses about each record's label, with the evidence of `duplicates`.
5. `evidence`: combine the other assays' ratios about each assay, and estimate the power.
6. `findings`: give each object one probability, and find the assay at fault.
7. `verdicts`: name each error and its correction.

`run` holds the public function.
"""
