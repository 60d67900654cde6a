"""Multidimensional scaling of one dissimilarity matrix, and Procrustes analysis."""
