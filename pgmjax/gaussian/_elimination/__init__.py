"""Sparse elimination: planned on the host, from `ordering` to `plan`, and run by `factors`."""
