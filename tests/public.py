"""The public data sets, which are not in the repository."""

import os
from pathlib import Path

import pytest


def public(path):
    if "PGMJAX_DATA" not in os.environ:
        pytest.skip("set PGMJAX_DATA to the folder of public data")
    return Path(os.environ["PGMJAX_DATA"]) / path
