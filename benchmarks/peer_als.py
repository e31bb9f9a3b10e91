"""Fit implicit's ALS and print the seconds. Run with --peer-python; arguments: PAIRS.npz LISTS.npy K."""

import importlib
import sys
import time

import numpy as np
from scipy.sparse import csr_matrix, load_npz

if __name__ == "__main__":
    pairs = csr_matrix(load_npz(sys.argv[1]))
    model_class = importlib.import_module("implicit.cpu.als").AlternatingLeastSquares
    model = model_class(factors=256, regularization=100, alpha=50, random_state=0)
    start_time = time.perf_counter()
    model.fit(pairs, show_progress=False)
    print(time.perf_counter() - start_time)
    np.save(sys.argv[2], model.recommend(np.arange(pairs.shape[0]), pairs, N=int(sys.argv[3]))[0])
