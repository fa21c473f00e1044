"""Gaussian models over domains of objects, solved without grounding them."""
