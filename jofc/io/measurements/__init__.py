"""The reader of tables of measurements, which locates a table by its sample IDs.

Its input is a CellGrid from `jofc.io.grid`, and it interprets labels with `jofc.io.headings`.
Sample sheets use those two modules too. A *line* is a row or a column of the grid, and a
*position* is an index along a line. `read` and `jofc.io.study` run these steps in order:

1. `sections`: select the main table of a file that has several.
2. `scan`: find the lines of values, and the lines that may be headers.
3. `long_tables`: refuse a table that has a row for each sample and feature.
4. `identify`: select the header that holds the sample IDs.
5. `select_samples`: separate that header's samples from annotation. Where a label does not
   decide, `resemblance` compares its values with those of the samples.
6. `select_features`: separate the features from sample annotation, counters and footers.
7. `extract`: check the selected cells, return them as a DataFrame, and name the unused lines.
8. `new_measurements`: read a table of new samples, and align it with the training features.
"""
