import os
from pathlib import Path

import nbformat
from nbclient import NotebookClient

REPOSITORY = Path(__file__).parents[2]


class RecordingClient(NotebookClient):
    """Keeps the progress displays, which a notebook removes when their work ends."""

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.progress_markup = []

    def process_message(self, message, cell, cell_index):
        if message["msg_type"] == "update_display_data":
            self.progress_markup.append(message["content"]["data"].get("text/html", ""))
        return super().process_message(message, cell, cell_index)


def test_example_notebook_runs_and_shows_progress(tmp_path):
    notebook = nbformat.read(REPOSITORY / "examples" / "quickstart.ipynb", as_version=4)
    # Customer 1 buys fantasy, whose item ids are 1 modulo 6.
    check = "{int(item_id) % 6 for item_id in project.recommend_items(1, k=3)['item_id']}"
    notebook.cells.insert(-1, nbformat.v4.new_code_cell(check))
    client = RecordingClient(notebook, timeout=300)
    client.execute(
        cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(REPOSITORY), "IPYTHONDIR": str(tmp_path)}
    )
    assert notebook.cells[-2].outputs[0].data["text/plain"] == "{1}"
    assert any("<progress" in markup and "Publishing" in markup for markup in client.progress_markup)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert [output.text for output in outputs if output.get("name") == "stderr"] == []
