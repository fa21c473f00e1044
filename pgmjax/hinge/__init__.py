"""Hinge-loss Markov random fields and their MAP solver."""
