import numpy as np
import pandas as pd
import polars as pl
import pytest

import kgserve
from kgserve.store.settings import load_settings
from tests.trainer.importing.harness import ImportHarness
from tests.trainer.importing.test_sql_sources import ORDERS_CSV, PRODUCTS_CSV


@pytest.mark.parametrize("library", ["pandas", "polars", "lazy"])
def test_dataframes_give_the_same_store_as_files(sqlite_settings, tmp_path, library):
    harness = ImportHarness(load_settings(home=tmp_path / "files"), tmp_path)
    harness.run_import(ORDERS_CSV, PRODUCTS_CSV)
    if library == "pandas":
        orders = pd.read_csv(harness.directory / "events.csv", dtype={"sku": str})
        orders["created_at"] = pd.to_datetime(orders["created_at"], format="ISO8601").dt.tz_convert(
            "Europe/Berlin"
        )
        products = pd.read_csv(harness.directory / "items.csv", dtype={"sku": str}).set_index("sku")
        products["tags"] = products["tags"].str.split("|")
        assert orders["customer_id"].dtype == float
    else:
        options = {"schema_overrides": {"sku": pl.Categorical}, "try_parse_dates": True}
        read = pl.scan_csv if library == "lazy" else pl.read_csv
        orders, products = (read(harness.directory / name, **options) for name in ("events.csv", "items.csv"))
        products = products.with_columns(pl.col("tags").str.split("|"))
    with kgserve.open_project(sqlite_settings.home) as project:
        project.import_data(orders, products)
    assert ImportHarness(sqlite_settings, tmp_path).read_state() == harness.read_state()


def test_number_and_text_ids_name_the_same_user(sqlite_settings, tmp_path):
    columns = [[17], [17.0], ["17"], pd.array([17], "Int64"), pd.Categorical([17]), [np.int32(17)]]
    frames = [pd.DataFrame({"who": cells, "item": f"i{index}"}) for index, cells in enumerate(columns)]
    frames.append(pd.DataFrame({"who": [17, "17", 17.0, "017"], "item": list("abcd")}))
    with kgserve.open_project(sqlite_settings.home) as project:
        report = project.import_data(frames, column={"user_id": "who"}, type="like")
    assert report.counts.events_stored == 10
    assert set(ImportHarness(sqlite_settings, tmp_path).read_events("user_id", "type")) == {
        ("17", "like"),
        ("017", "like"),
    }


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (pd.DataFrame({"user": ["a", None], "item": [1, 2]}), "interactions, row 2, column user"),
        (pd.DataFrame({"user": [], "item": []}), "no rows"),
        (pd.DataFrame([[1, 2]], columns=["user", "user"]), "two columns named 'user'"),
        (pl.DataFrame({"who": [1], "item": [2]}), "no user_id column"),
    ],
)
def test_invalid_frame_names_the_cause(tmp_path, frame, message):
    with kgserve.open_project(tmp_path) as project, pytest.raises(kgserve.UserError, match=message):
        project.import_data(frame)
