"""Input validation, label alignment and dissimilarity measures."""
