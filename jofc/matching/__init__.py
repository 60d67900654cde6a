"""The match test: statistics, hold-outs, model selection and the null distribution."""
