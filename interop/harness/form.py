"""What `RINGMILL_FULL=1` adds to a run."""

import os

import pytest

FULL = os.environ.get("RINGMILL_FULL") == "1"
# How often a check repeats a fault.
ROUNDS = 3 if FULL else 1
LONG_FORM_ONLY = pytest.mark.skipif(not FULL, reason="needs RINGMILL_FULL=1")
