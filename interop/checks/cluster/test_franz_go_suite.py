"""franz-go's own integration tests, which `interop/run` compiles from Go's module cache."""

import os
import re
import subprocess

import pytest

from harness.cluster import Cluster
from harness.form import LONG_FORM_ONLY

pytestmark = LONG_FORM_ONLY

DEFAULTS = {"KGO_TEST_RECORDS": "50000", "KGO_LOG_LEVEL": "none"}
SHARE_TESTS = (
    "TestShareGroup",
    "TestShareGroupETL",
    "TestShareGroupAckOnClose",
    "TestShareGroupOffsetsAdmin",
    "TestConsumeRegexShareSkipsInternal",
)


@pytest.mark.parametrize("name", ["TestGroupETL", "TestTxnEtl", *SHARE_TESTS])
def test_passes(pytestconfig: pytest.Config, cluster: Cluster, name: str) -> None:
    suite = pytestconfig.option.build_dir / "kgo.test"
    done = subprocess.run(
        [suite, "-test.v", "-test.timeout=10m", f"-test.run=^{name}$"],
        env=DEFAULTS | dict(os.environ) | {"KGO_SEEDS": cluster.bootstrap},
        stdout=subprocess.PIPE,
        text=True,
    )
    print(done.stdout)

    assert done.returncode == 0
    # A variant skips itself if the broker lacks an API that it needs.
    assert set(re.findall(r"^ *--- (\w+): ", done.stdout, re.MULTILINE)) == {"PASS"}
