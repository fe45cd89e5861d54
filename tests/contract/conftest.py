from functools import partial

import pytest

from tests.contract.problem import FUNCTION, PROGRAM, Problem


@pytest.fixture(scope="session")
def problem(tmp_path_factory):
    """Makes problems in one folder, so that no run of a simulator is repeated."""
    folder = tmp_path_factory.mktemp("contract")
    (folder / "function.py").write_text(FUNCTION)
    (folder / "program.py").write_text(PROGRAM)
    return partial(Problem, folder)
