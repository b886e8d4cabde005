import os
import shutil

import pytest


def require_program(*names):
    """Return the path of the first of `names` on the PATH. Otherwise skip the test, or fail it under .ci/run."""
    for name in names:
        if path := shutil.which(name):
            return path
    abort_test = pytest.fail if os.environ.get("REQUIRE_PROGRAMS") else pytest.skip
    return abort_test(f"{names[0]} is not on the PATH; .ci/run names the Debian packages")
