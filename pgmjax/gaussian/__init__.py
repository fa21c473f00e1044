"""Gaussians and Gaussian Bayesian networks."""
