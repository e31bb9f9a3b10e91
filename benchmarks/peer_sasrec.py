"""Tune RecTools' SASRec on the validation replay of INPUT.npz, train it again, and print its test metrics.

Run with --peer-python. A case has its earlier events as input. The model is not trained during a replay.
"""

import argparse
import importlib
import itertools
import logging
import math
import multiprocessing
import random
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import numpy as np

K, EARLY_STOPPING_ROUNDS = 10, 2
SEARCH_SPACE: dict[str, list[Any]] = {
    "n_factors": [64, 128, 256],
    "n_blocks": [1, 2],
    "n_heads": [1, 2],
    "dropout_rate": [0.1, 0.3, 0.5],
    "session_max_len": [20, 50],
    "lr": [0.001, 0.003],
}


class Trial(NamedTuple):
    ndcg: float
    epochs: int
    settings: dict[str, Any]


def build_dataset(users: Any, items: Any) -> Any:
    columns = {"user_id": users, "item_id": items, "weight": 1.0, "datetime": np.arange(len(users))}
    frame = importlib.import_module("pandas").DataFrame(columns)
    return importlib.import_module("rectools.dataset").Dataset.construct(frame)


def compute_softmax_loss(module: Any, batch: dict[str, Any], batch_index: int) -> Any:
    """RecTools' full softmax loss, without the logits of padding, which is most of each batch."""
    item_embeddings, is_event = module.torch_model.item_model.get_all_embeddings(), batch["y"] != 0
    logits = module.torch_model.encode_sessions(batch, item_embeddings)[is_event] @ item_embeddings.T
    return importlib.import_module("torch.nn.functional").cross_entropy(logits, batch["y"][is_event])


def create_model(settings: dict[str, Any]) -> Any:
    warnings.simplefilter("ignore")
    lightning = importlib.import_module("pytorch_lightning")
    logging.getLogger("pytorch_lightning").setLevel(logging.ERROR)
    lightning.seed_everything(0, verbose=False)
    importlib.import_module("torch").set_float32_matmul_precision("high")
    base = importlib.import_module("rectools.models.nn.transformers.lightning").TransformerLightningModule
    module_type = type("UnpaddedSoftmaxModule", (base,), {"training_step": compute_softmax_loss})
    model_type = importlib.import_module("rectools.models").SASRecModel
    return model_type(lightning_module_type=module_type, batch_size=256, **settings)


def evaluate_model(model: Any, arrays: Any, prefix: str) -> tuple[float, float]:
    """Return the hit rate and NDCG. A case whose history has no known item is a miss."""
    targets = arrays[f"{prefix}_targets"]
    dataset = build_dataset(arrays[f"{prefix}_cases"], arrays[f"{prefix}_case_items"])
    lists = model.recommend(np.arange(len(targets)), dataset, K, True, on_unsupported_targets="ignore")
    ranks = lists["rank"][lists["item_id"].to_numpy() == targets[lists["user_id"].to_numpy()]].to_numpy()
    return len(ranks) / len(targets), float(np.sum(1 / np.log2(ranks + 1)) / len(targets))


def run_trial(options: argparse.Namespace, settings: dict[str, Any]) -> Trial:
    """Train until the validation NDCG stops improving, or `options.trial_seconds` have passed."""
    arrays, model = np.load(options.input), create_model(settings)
    dataset = build_dataset(arrays["validation_users"], arrays["validation_items"])
    deadline, best, epochs = time.monotonic() + options.trial_seconds, Trial(-math.inf, 0, settings), 0
    while epochs - best.epochs < EARLY_STOPPING_ROUNDS * options.interval and time.monotonic() < deadline:
        model.fit_partial(dataset, options.interval, options.interval)
        epochs += options.interval
        if (ndcg := evaluate_model(model, arrays, "validation")[1]) > best.ndcg:
            best = Trial(ndcg, epochs, settings)
    print(f"validation NDCG {best.ndcg:.4f} at epoch {best.epochs} of {epochs}: {settings}", flush=True)
    return best


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("input")
    parser.add_argument("--trials", type=int, default=16, help="random settings to try")
    parser.add_argument("--workers", type=int, default=1, help="trials to run at once")
    parser.add_argument("--interval", type=int, default=4, help="epochs between validations")
    parser.add_argument("--trial-seconds", type=float, default=math.inf, help="the time limit of a trial")
    options = parser.parse_args()
    grid = [
        dict(zip(SEARCH_SPACE, values, strict=True)) for values in itertools.product(*SEARCH_SPACE.values())
    ]
    with ProcessPoolExecutor(options.workers, multiprocessing.get_context("spawn")) as pool:
        trials = pool.map(partial(run_trial, options), random.Random(0).sample(grid, options.trials))
        best = max(trials, key=lambda trial: trial.ndcg)
    arrays, model = np.load(options.input), create_model(best.settings | {"epochs": best.epochs})
    model.fit(build_dataset(arrays["test_users"], arrays["test_items"]))
    hit_rate, ndcg = evaluate_model(model, arrays, "test")
    print(f"test: hit rate {hit_rate:.4f}, NDCG {ndcg:.4f}, with {best.epochs} epochs of {best.settings}")
