"""The notebooks, and every example in the README and the docs."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import numpy as np
import pandas as pd
import pytest
from nbclient import NotebookClient

import thermal_pymc as tp
from tests.quadrature import rise_per_flux
from tests.studies import outside_file
from tests.workflow.test_simulators import write_study

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    return re.findall(r"```(\w+)\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def write_examples_files(folder):
    write_study(folder, "runs")
    times = np.arange(0, 1001, 100)
    face = 25 + np.array([0, *(960 * rise_per_flux(0.06, 4.1e5, 0.0254, 0, t) for t in times[1:])])
    pd.DataFrame({"time": times, "face": face.round(1)}).to_csv(
        folder / "readings.csv", index=False
    )
    pd.DataFrame({"time": times, "q": 960}).to_csv(folder / "flux.csv", index=False)
    pd.DataFrame({"x": [10, 20, 30], "T": [90, 60, 45]}).to_csv(folder / "rod.csv", index=False)
    (folder / "fin.py").touch()
    long = {"t_s": times, "T_C": face, "x_m": 0, "replicate": 1, "L_m": 0.0254}
    pd.DataFrame(long).to_csv(folder / "specimens.csv", index=False)
    shutil.copy(ROOT / "models/sandia-challenge/materials.csv", folder)
    base = blocks(ROOT / "docs/study-file.md")[0][1]
    (folder / "study.toml").write_text(base, "utf-8")
    return base


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.stem)
def test_studies_in_the_docs_load_and_links_lead_somewhere(page, tmp_path):
    base = write_examples_files(tmp_path).partition("[validate]")[0]
    # An example that adds an experiment must not find its own readings in the study already.
    (pd.read_csv(tmp_path / "readings.csv") * [1, 1.01]).to_csv(tmp_path / "a.csv", index=False)
    base = base.replace("readings.csv", "a.csv")
    for text in (text for language, text in blocks(page) if language == "toml"):
        (tmp_path / "shown.toml").write_text(base * text.startswith("# Add") + text, "utf-8")
        assert tp.load_study(tmp_path / "shown.toml").questions
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        linked = page.parent / (target or page.name)
        assert linked.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]


def test_the_reference_has_every_public_name():
    named = set(re.findall(r"\w+", (ROOT / "docs/api.md").read_text("utf-8")))
    assert set(tp.__all__) - named == set()


@pytest.mark.manual
@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.stem)
def test_code_in_the_docs_runs(page, tmp_path):
    write_examples_files(tmp_path)
    shell = "\n".join(text for language, text in blocks(page) if language == "sh")
    code = "\n".join(text for language, text in blocks(page) if language == "python")
    launcher = "import sys; from thermal_pymc.cli import main; sys.exit(main())"
    commands = [[launcher, *shlex.split(line)] for line in re.findall("thermal-pymc (.*)", shell)]
    for arguments in [*commands, [code]]:
        done = subprocess.run([sys.executable, "-c", *arguments], cwd=tmp_path, capture_output=True)
        assert done.returncode == 0, done.stderr.decode()
        assert arguments == [code] or not done.stderr


@pytest.mark.manual
@pytest.mark.timeout(900)
@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_notebooks_run_without_warnings_and_draw_figures(path, tmp_path):
    if path.stem == "nist-insulation":
        (tmp_path / "nist").mkdir()
        shutil.copy(
            outside_file("data", path.stem, "Black-Insulation_q50_Temp.csv"), tmp_path / "nist"
        )
    notebook = nbformat.read(path, as_version=4)
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert [output.text for output in outputs if output.get("name") == "stderr"] == []
    assert any("image/png" in output.get("data", {}) for output in outputs)
