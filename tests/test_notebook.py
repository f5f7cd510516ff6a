import json
import os

import pytest

from tests.samples import ROOT

NOTEBOOK = ROOT / "examples" / "audit.ipynb"


def test_the_notebook_is_stored_without_outputs():
    cells = json.loads(NOTEBOOK.read_text(encoding="utf-8"))["cells"]
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in cells)


@pytest.mark.slow
def test_the_notebook_runs_in_a_kernel_and_displays_its_results(tmp_path):
    nbclient = pytest.importorskip("nbclient")
    nbformat = pytest.importorskip("nbformat")
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    nbformat.validate(notebook)
    check = 'assert len(run.table("radii")) == 36 and run.scalars["robust_accuracy"] < run.scalars["accuracy"] > 0.8'
    notebook.cells.append(nbformat.v4.new_code_cell(check))
    example_files = set(NOTEBOOK.parent.iterdir())
    environment = os.environ | {"PYTHONPATH": str(ROOT), "TMPDIR": str(tmp_path), "IPYTHONDIR": str(tmp_path)}

    nbclient.NotebookClient(notebook, timeout=600).execute(cwd=NOTEBOOK.parent, env=environment)

    pages = []
    for cell in notebook.cells:
        for output in cell.get("outputs", []):
            if output.output_type == "execute_result":
                pages.append(output.data["text/html"])
    _, outcome, attributions, report, radii = pages
    assert "She gives the best performance of her career." in outcome
    assert "performance" in attributions
    assert "<iframe" in report
    assert "Projection" in report
    assert "radius" in radii
    assert set(NOTEBOOK.parent.iterdir()) == example_files
