"""Calibration and the assignment posterior, shared by `MatchTest`, `Pairing` and `audit`."""
