"""The evaluation report, opened in a real browser."""

import pytest

from kgserve.index.manifest import Manifest
from kgserve.store.errors import UserError
from kgserve.trainer.evaluation.report import write_report
from tests.browser import PHONE_VIEWPORT, fits_viewport_width, launch_chromium, open_strict_page


def build_metrics(recall):
    values = {"recall": recall, "ndcg": recall / 2, "precision": recall / 4, "mrr": recall / 3}
    intervals = {name: [value - 0.01, value + 0.01] for name, value in values.items()}
    return {"users": 1200, **values, "coverage": 0.0003, "popularity_bias": 1.25, "intervals": intervals}


EVALUATION = {
    "version": "v1",
    "k": 20,
    "source": "The events of <b>test</b>.csv.",
    **build_metrics(0.25),
    "breakdown": {
        "light users": build_metrics(0.21),
        "tail items": {"users": 70, "recall": 0.0625, "intervals": {"recall": [0.05, 0.075]}},
    },
}
EVALUATION_WITH_BASELINES = EVALUATION | {
    "baselines": {"popularity": build_metrics(0.05), "without the graph": build_metrics(0.2)},
    "comparisons": [{"verdict": "better", "summary": "v1 is better than popularity."}],
    "graph_worth": {"recall": 0.05, "interval": [0.04, 0.06]},
}
CURVES = {"loss": [3, 2, 1.5, 1.4], "epoch": [2, 4], "recall": [0.2, 0.24], "ndcg": [0.1, 0.12]}


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as browser:
        yield browser


@pytest.fixture
def open_report(browser, tmp_path):
    """Return a function that writes a report and opens it. The page may request no other file."""
    path = tmp_path / "report.html"
    with open_strict_page(browser, path.as_uri()) as page:

        def write_and_open(evaluation, curves):
            metrics = {"events": 9000, "users": 1300, "items": 400}
            write_report(path, evaluation, Manifest(name="v1", curves=curves, metrics=metrics), "shop.db")
            page.goto(path.as_uri())
            return page

        yield write_and_open


def test_report_has_data_verdicts_definitions_curves_and_breakdowns(open_report):
    page = open_report(EVALUATION_WITH_BASELINES, CURVES)
    rows = {name: page.get_by_role("row", name=name) for name in ("Model", "Without the graph", "Tail items")}
    assert "0.2000" in rows["Without the graph"].inner_text()
    assert rows["Tail items"].inner_text().split()[2:4] == ["70", "0.0625"]
    model, without, _ = (row.locator("rect").bounding_box()["width"] for row in rows.values())
    assert without / model == pytest.approx(0.8, abs=0.01)
    baseline_verdict, graph_verdict = page.locator(".verdict").all_inner_texts()
    assert baseline_verdict == "better v1 is better than popularity."
    assert "It helps The graph changes recall by +0.0500 (+25.0%)" in graph_verdict
    assert "shop.db\nTrained on\n9,000 events of 1,300 users" in page.locator("#data").inner_text()
    assert {"NDCG", "Popularity", "Tail items"} < set(page.locator("#definitions dt").all_inner_texts())
    assert "0.03%" in page.locator(".tile", has_text="Coverage").inner_text()
    loss = [dot.bounding_box()["y"] for dot in page.get_by_role("img", name="loss").locator("circle").all()]
    assert (len(loss), loss) == (4, sorted(loss))
    assert "<b>test</b>.csv" in page.locator("main").inner_text()
    page.set_viewport_size(PHONE_VIEWPORT)
    assert fits_viewport_width(page)


def test_report_without_baselines_or_epochs_says_why(open_report):
    text = open_report(EVALUATION, {}).locator("main").inner_text()
    assert "Add --baselines" in text
    assert "no learning curves" in text


def test_unwritable_path_raises_user_error(tmp_path):
    with pytest.raises(UserError, match="another path"):
        write_report(tmp_path, EVALUATION, Manifest(name="v1", row_count=1), "shop.db")
