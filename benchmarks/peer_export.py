"""Time implicit's batch `recommend` on our vectors. Run with --peer-python; arguments: VECTORS.npz K."""

import importlib
import sys
import time

import numpy as np
from scipy.sparse import csr_matrix

if __name__ == "__main__":
    arrays = dict(np.load(sys.argv[1]))
    model = importlib.import_module("implicit.cpu.als").AlternatingLeastSquares(arrays["items"].shape[1])
    model.user_factors, model.item_factors = arrays["users"], arrays["items"]
    shape = len(arrays["users"]), len(arrays["items"])
    interactions = csr_matrix(
        (np.ones(len(arrays["indices"]), np.float32), arrays["indices"], arrays["indptr"]), shape
    )
    start_time = time.perf_counter()
    model.recommend(np.arange(shape[0]), interactions, N=int(sys.argv[2]))
    print(time.perf_counter() - start_time)
