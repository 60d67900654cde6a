format: jb-book
root: book/index
parts:
  - caption: One matrix
    chapters:
      - file: notebooks/dissimilarities
      - file: notebooks/classical_mds
      - file: notebooks/smacof
      - file: notebooks/sammon_ordinal
      - file: notebooks/new_objects
  - caption: Several matrices
    chapters:
      - file: notebooks/procrustes
      - file: notebooks/tradeoff
      - file: notebooks/match_test
  - caption: Which is which?
    chapters:
      - file: notebooks/partners
      - file: notebooks/mixups
  - caption: Experiments
    chapters:
      - file: notebooks/simulation
      - file: notebooks/brain
      - file: notebooks/comparison
      - file: notebooks/alignment
      - file: notebooks/robustness
      - file: notebooks/independent
      - file: book/verdicts
  - caption: Use it
    chapters:
      - file: notebooks/your_own_data
      - file: book/command_line
      - file: book/files
      - file: notebooks/speed
      - file: book/contributing
  - caption: Reference
    chapters:
      - file: book/reference
      - file: book/reference/testing
      - file: book/reference/pairing
      - file: book/reference/auditing
      - file: book/reference/reading
      - file: book/reference/one_matrix
      - file: book/reference/several_matrices
      - file: book/reference/saving
      - file: book/reference/plots
      - file: book/reference/experiments
  - caption: Appendix
    chapters:
      - file: notebooks/clustering
      - file: book/notation
      - file: notebooks/colophon
      - file: book/bibliography
