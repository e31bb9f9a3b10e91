import pytest

from kgserve.store.database import open_database
from kgserve.store.errors import UserError
from kgserve.store.events import write_events
from kgserve.store.records import Event
from kgserve.trainer.training.evaluation_run import run_evaluation
from tests.trainer.datasets import generate_clustered_dataset, store_dataset, train

DATASET = generate_clustered_dataset()


@pytest.fixture
def database(sqlite_settings):
    with open_database(sqlite_settings) as database:
        store_dataset(database, sqlite_settings, DATASET)
        yield database


@pytest.fixture
def evaluate(database, sqlite_settings):
    def run(test=None, k=14, baselines=False):
        options = {"name": None, "test": test, "k": k, "baselines": baselines}
        return run_evaluation(database, sqlite_settings, lambda *_: None, **options)[0]

    return run


def get_unseen_items(user):
    return [item for item in range(user % 3, 60, 3) if item not in DATASET.histories[user]]


def test_test_file_counts_unknown_users_and_items(database, sqlite_settings, evaluate, tmp_path):
    train(database, sqlite_settings, model="paths")
    # A list of 14 is all that is left of the user's group.
    lines = [
        ("u0", f"i{get_unseen_items(0)[0]}"),
        ("u0", "unheard of"),
        ("u0", f"i{DATASET.histories[0][0]}"),
    ]
    lines += [("u1", f"i{get_unseen_items(1)[0]}")] * 2 + [
        ("u2", "i0"),
        ("stranger", "unheard of"),
        ("another", "nor this"),
    ]
    (test := tmp_path / "test.csv").write_text("user_id,item_id\n" + "".join(f"{u},{i}\n" for u, i in lines))
    result = evaluate(test)
    assert (result["users"], result["recall"]) == (5, (1 / 2 + 1) / 5)
    assert result["breakdown"]["known users"]["recall"] == (1 / 2 + 1 + 0) / 3
    assert result["breakdown"]["new items"]["users"] == 3


def test_imported_test_file_is_rejected(database, sqlite_settings, evaluate, tmp_path):
    train(database, sqlite_settings, model="paths")
    (test := tmp_path / "test.csv").write_text(f"user_id,item_id\nu0,i{DATASET.histories[0][0]}\n")
    with pytest.raises(UserError, match="must not be imported"):
        evaluate(test)


def test_default_test_set_is_the_events_after_training(database, sqlite_settings, evaluate):
    train(database, sqlite_settings, model="paths")
    new_events = [
        Event(f"u{user}", f"i{get_unseen_items(user)[0] if user < 45 else (user + 1) % 3}")
        for user in range(60)
    ]
    write_events(database, sqlite_settings, [new_events])
    result = evaluate()
    assert (result["users"], result["recall"]) == (60, 45 / 60)


def test_without_new_events_a_retrained_model_is_compared_with_baselines(database, sqlite_settings, evaluate):
    train(database, sqlite_settings)
    result = evaluate(k=5, baselines=True)
    # Within a group items are drawn at random, so a model that was trained on the targets would score higher.
    assert result["recall"] == pytest.approx(5 / 15, abs=0.1)
    assert list(result["baselines"]) == ["popularity", "paths alone", "without the graph"]
    assert result["baselines"]["popularity"]["recall"] < 0.2
    without = result["baselines"]["without the graph"]["recall"]
    assert result["graph_worth"]["recall"] == pytest.approx(result["recall"] - without)


def test_repurchases_and_baskets_are_evaluated_separately(database, sqlite_settings, evaluate, tmp_path):
    orders = [Event(f"u{n}", f"i{item}", "purchase", order_id=f"o{n}") for n in range(20) for item in (0, 1)]
    write_events(database, sqlite_settings, [orders])
    train(database, sqlite_settings, model="paths")
    (test := tmp_path / "test.csv").write_text("user_id,item_id,order_id\nu0,i0,a\nu0,i1,a\nu100,i0,b\n")
    parts = evaluate(test)["breakdown"]
    assert [(parts[name]["users"], parts[name]["recall"]) for name in ("repeat purchases", "baskets")] == [
        (1, 1)
    ] * 2
