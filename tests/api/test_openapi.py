"""The OpenAPI document: stable operation ids, and conformance to it under Schemathesis."""

import subprocess
import sys

from tests.api.harness import ADMIN_KEY, Api, publish_synthetic_version

# The validity of a filter name, an event type or a cursor depends on the data, not on the schema.
DATA_DEPENDENT_CHECK = "positive_data_acceptance"
# Every user id gets 200 for its lists and history, even after an erasure.
DELETED_RESOURCE_CHECK = "use_after_free"
RELEASED_OPERATION_IDS = [
    "recommend_users__user_id__recommendations_get",
    "recommend_to_visitor_recommendations_post",
    "similar_items_items__item_id__similar_get",
    "bought_together_baskets_recommendations_post",
    "buy_again_users__user_id__again_get",
    "rank_items_users__user_id__rank_post",
    "record_events_interactions_post",
    "merge_visitor_users__user_id__merge_post",
    "erase_user_users__user_id__delete",
    "list_events_users__user_id__interactions_get",
    "put_item_items__item_id__put",
    "patch_item_items__item_id__patch",
    "delete_item_items__item_id__delete",
    "get_item_items__item_id__get",
    "put_items_items_post",
    "patch_items_items_patch",
    "add_triples_triples_post",
    "delete_triples_triples_delete",
    "list_models_models_get",
    "show_model_models__version__get",
    "promote_model_models__version__promote_post",
    "roll_back_model_models_rollback_post",
    "prune_models_models_prune_post",
    "list_experiments_experiments_get",
    "start_experiment_experiments_post",
    "show_experiment_experiments__name__get",
    "delete_experiment_experiments__name__delete",
    "stop_experiment_experiments__name__stop_post",
    "traffic_traffic_get",
    "stats_stats_get",
    "prometheus_metrics_metrics_get",
    "health_healthz_get",
    "readiness_readyz_get",
]


def test_every_response_conforms_to_openapi_document(sqlite_settings, tmp_path):
    items = ["0", "7", "19", "42"]
    with Api(sqlite_settings, "--quiet") as api:
        api.call("POST", "/items", [{"item_id": item, "attributes": {"genre": "Drama"}} for item in items])
        api.call("POST", "/interactions", {"user_id": "0", "item_id": "7", "type": "purchase"})
        api.wait_for(
            publish_synthetic_version(
                sqlite_settings, items, {item: [("genre", "Drama")] for item in items}, [items[:2]]
            )
        )
        command = [sys.executable, "-m", "schemathesis.cli", "run", f"{api.url}/openapi.json"]
        command += ["--header", f"Authorization: Bearer {ADMIN_KEY}", "--checks", "all"]
        command += ["--exclude-checks", f"{DATA_DEPENDENT_CHECK},{DELETED_RESOURCE_CHECK}", "--seed", "1"]
        command += ["--max-examples", "10", "--phases", "examples,coverage,fuzzing"]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        assert '"level":"error"' not in api.log()


def test_operation_ids_are_stable(shop):
    """Generated clients name their methods after these ids."""
    paths = shop.a.call("GET", "/openapi.json")["paths"]
    operation_ids = {operation["operationId"] for path in paths.values() for operation in path.values()}
    assert set(RELEASED_OPERATION_IDS) - operation_ids == set()
