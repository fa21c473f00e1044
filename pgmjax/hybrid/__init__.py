"""Bayesian networks of discrete nodes and conditional linear Gaussian ones."""
