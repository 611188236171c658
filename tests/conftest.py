import os
import signal

import pytest
from hypothesis import settings

from goldenctl.edits import evaluator
from tests.helpers import Project

evaluator.RAISES_BUGS = True
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=100, database=None)
settings.load_profile("seeded")
os.environ.setdefault("OMP_NUM_THREADS", "1")  # PyTorch's threads would fight pytest's workers.
# A shell starts background jobs with Ctrl-C ignored, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture
def matmuls(project):
    """A generated suite of three small cases, each with a right dump."""
    project.write(
        "cases.toml",
        """
        [suite.S]
        op = "matmul"
        dtype = "float16"
        out_dtype = "float32"
        [suite.S.cases]
        one = { m = 16, k = 40, n = 35 }
        two = { m = 8, k = 64, n = 16, out_dtype = "float16" }
        int = { m = 4, k = 32, n = 8, dtype = "int8", out_dtype = "int32" }
        """,
    )
    project.gen()
    for name in ("S.one", "S.two", "S.int"):
        project.dump(name, project.product(name))
    return project
