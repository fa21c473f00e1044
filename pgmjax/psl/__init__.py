"""The PSL rule language, its files, and grounding into a hinge-loss MRF."""
