"""A graph's sparse matrix times its nodes' features, forward and backward, against PyTorch."""

import time
from statistics import median

import numpy as np
from isolation import import_library, lasting_process

GRAPHS = [(2708, 13_264, 16), (20_000, 110_000, 64), (10_000, 500_000, 32)]  # Nodes, entries and features.
USES = ["kept", "rebuilt", "learned"]  # One matrix for all steps; a new one for each; a new one that needs a gradient.
STEPS = 3


def _measure(library: str, nodes: int, entries: int, features: int, use: str) -> tuple[float, float]:
    """A step's processor time on one thread, and the size of its gradient."""
    lib, random = import_library(library), np.random.default_rng(0)
    lib.set_num_threads(1)
    places = np.unique(random.integers(0, nodes * nodes, entries))
    indices = lib.from_numpy(np.stack(np.divmod(places if use == "kept" else random.permutation(places), nodes)))
    values = lib.from_numpy(random.random(len(places), np.float32)).requires_grad_(use == "learned")
    x, seed = (lib.from_numpy(random.random((nodes, features), np.float32)) for _ in range(2))
    kept = lib.sparse_coo_tensor(indices, values.detach(), (nodes, nodes), check_invariants=False).coalesce()
    x.requires_grad_()
    times = []
    for _ in range(STEPS):
        x.grad, started = None, time.process_time()
        matrix = kept if use == "kept" else lib.sparse_coo_tensor(indices, values, kept.shape, check_invariants=False)
        lib.sparse.mm(matrix, x).backward(seed)
        times.append(time.process_time() - started)
    return 1000 * median(times), float(x.grad.norm())


def compare_sparse_products(rounds: int) -> bool:
    print(f"{'nodes, entries, features: ms, and against PyTorch':<50}" + "".join(f"{use:>16}" for use in USES))
    is_right = True
    with lasting_process() as in_torch, lasting_process() as in_pydl:
        for graph in GRAPHS:
            cells = []
            for use in USES[: 3 if graph == GRAPHS[0] else 2]:  # For the last, PyTorch makes the dense gradient.
                case = (*graph, use)
                runs = [(in_torch(_measure, "torch", *case), in_pydl(_measure, "pydl", *case)) for _ in range(rounds)]
                is_right &= all(np.isclose(theirs[1], ours[1], rtol=1e-3) for theirs, ours in runs)
                ratio = median(theirs[0] / ours[0] for theirs, ours in runs)
                cells.append(f"{median(ours[0] for _, ours in runs):9.2f} {ratio:5.1f}x")
            print(f"{', '.join(map(str, graph)):<50}" + "".join(cells))
    return is_right
