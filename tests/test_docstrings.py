"""Every public name is documented, and its examples do what they say."""

import doctest
import inspect
import re

import pytest

import thermal_pymc as tp
from thermal_pymc.questions.calibration.result import Calibration

NAMES = [*tp.__all__, "Calibration.predict"]


def documented(name):
    return Calibration.predict if name == "Calibration.predict" else getattr(tp, name)


def docstring_of(name):
    """Its own docstring. `inspect.getdoc` would accept one that a class only inherits."""
    return inspect.cleandoc(documented(name).__doc__ or "")


def sections_of(docstring):
    """The text under each NumPy-style heading."""
    _, *parts = re.split(r"^(\w[\w ]*)\n-{3,}$", docstring, flags=re.MULTILINE)
    return {heading: text.strip() for heading, text in zip(parts[::2], parts[1::2], strict=True)}


@pytest.mark.parametrize("name", NAMES)
def test_docstring_has_its_sections(name):
    subject, sections = documented(name), sections_of(docstring_of(name))
    is_exception = inspect.isclass(subject) and issubclass(subject, Exception)
    required = ["Examples"] if is_exception else ["Parameters", "Returns", "Examples"]
    if subject is Calibration:  # Users are given one to read, and never call the class.
        required = ["Attributes", "Examples"]
    assert [heading for heading in required if not sections.get(heading)] == []
    assert ">>> " in sections["Examples"]


@pytest.mark.manual
@pytest.mark.parametrize("name", NAMES)
def test_examples_run_as_written(name, tmp_path, monkeypatch):
    """Each starts in an empty folder with nothing imported. conftest.py selects the Agg backend."""
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    examples = doctest.DocTestParser().get_doctest(docstring_of(name), namespace, name, None, 0)
    report = []
    failed, attempted = doctest.DocTestRunner(verbose=False).run(examples, out=report.append)
    assert attempted
    assert not failed, "".join(report)
