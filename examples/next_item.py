"""A next-item recommender: a softmax tree over the items, and an embedding that is tied to it.

FILE has a line for each user: the items, in order of time, with spaces between them. Each user's last item is kept for
the test and the one before it for validation. A hit is that item among the ten likeliest of all that the user has not
had, and HR@10 is the share of users with a hit.
"""

import argparse
import lzma
import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import pydl
from pydl import nn
from pydl.nn import functional as F

History = NDArray[np.int64]

PADDING = -100  # The tree's `ignore_index`.
WIDTH, DROPOUT, RATE, WEIGHT_DECAY, EPOCHS = 192, 0.6, 0.005, 0.1, 8
LONGEST = 50  # The items of a history that the model sees.
BATCH_ITEMS, FEWEST_BATCHES = 1800, 30  # A small file gets smaller batches.
AHEAD = [1.0, 0.5]  # The weight of the next item as a target, and of the one after it.
RECENCY = 0.4  # A user's n-th last step counts n^-RECENCY.
NEIGHBOURS, SMOOTHINGS, RANK = 5, 7, 256


def read_histories(path: Path) -> tuple[list[History], int]:
    """The histories that have at least three items, and the number of items."""
    with (lzma.open if path.suffix == ".xz" else open)(path, "rt", encoding="utf-8-sig") as file:
        lines = [items for line in file if len(items := line.split()) >= 3]
    if not any(len(items) > 3 for items in lines):
        raise ValueError("no line has four items or more, with spaces between them")
    # At random, since a file that numbers its items as they first occur would give the held-out ones away.
    names = sorted({item for items in lines for item in items})
    numbers = dict(zip(names, np.random.default_rng(0).permutation(len(names)).tolist(), strict=True))
    return [np.array([numbers[item] for item in items]) for items in lines], len(names)


def build_tree(histories: list[History], items: int) -> pydl.Tree:
    """Siblings are items that the same users have: random vectors, averaged again and again over neighbours."""
    pairs = np.concatenate([np.c_[each[:-gap], each[gap:]] for each in histories for gap in range(1, NEIGHBOURS + 1)])
    pairs = np.concatenate([pairs, pairs[:, ::-1]])
    pairs = pairs[pairs[:, 0].argsort(kind="stable")]
    degrees = np.bincount(pairs[:, 0], minlength=items)
    neighbours, starts = pydl.tensor(pairs[:, 1]), pydl.tensor(degrees.cumsum() - degrees)
    weights, vectors = pydl.tensor(degrees[pairs].prod(1) ** -0.5).float(), pydl.randn(items, RANK)
    for _ in range(SMOOTHINGS):
        vectors = vectors / 2 + F.embedding_bag(neighbours, vectors, starts, mode="sum", per_sample_weights=weights)
    return pydl.Tree.from_counts(np.bincount(np.concatenate(histories), minlength=items), F.normalize(vectors))


class Recommender(nn.Module):
    """A user is a sum of their items' vectors, in which the n-th last has a weight of 1 / n."""

    def __init__(self, tree: pydl.Tree) -> None:
        super().__init__()
        self.output = nn.SoftmaxTree(WIDTH, tree)
        self.embedding, self.dropout = nn.TreeEmbedding(self.output), nn.Dropout(DROPOUT)
        nn.init.normal_(self.output.weight, std=0.03)

    def forward(self, items: pydl.Tensor) -> pydl.Tensor:
        """(users, steps, WIDTH): each user after each of `items` (users, steps)."""
        steps = pydl.arange(items.shape[1])
        weights = (1 / ((steps[:, None] - steps).abs() + 1)).tril()
        return F.normalize(weights) @ self.dropout(self.embedding(items))


def padded(histories: list[History]) -> pydl.Tensor:
    table = np.full((len(histories), max(map(len, histories))), PADDING)
    for row, history in zip(table, histories, strict=True):
        row[: len(history)] = history
    return pydl.from_numpy(table)


def batches(histories: list[History]) -> Iterator[list[History]]:
    """Of about equal lengths, so that there is little padding, and in random order."""
    ordered = sorted((histories[i] for i in pydl.randperm(len(histories)).tolist()), key=len)
    ends = np.cumsum([len(history) for history in ordered])
    numbers = ends // min(BATCH_ITEMS, ends[-1] / FEWEST_BATCHES)
    groups = np.split(np.arange(len(ordered)), np.flatnonzero(np.diff(numbers)) + 1)
    for number in pydl.randperm(len(groups)).tolist():
        yield [ordered[i] for i in groups[number]]


def train(histories: list[History], items: int, epochs: int = EPOCHS) -> Recommender:
    model = Recommender(build_tree(histories, items))
    optimizer = pydl.optim.AdamW(model.parameters(), RATE, (0.9, 0.99), weight_decay=WEIGHT_DECAY)
    histories = [history[-LONGEST:] for history in histories if len(history) > 1]
    schedule = [batch for _ in range(epochs) for batch in batches(histories)]
    scheduler = pydl.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min(1, 2 - 2 * step / len(schedule)))
    for batch in map(padded, schedule):
        # (users, steps, len(AHEAD)): each step has several targets, which share the work at the nodes that they share.
        targets = F.pad(batch[:, 1:], (0, len(AHEAD) - 1), value=PADDING).unfold(1, len(AHEAD), 1)
        steps_left = (batch[:, 1:] != PADDING).flip(1).cumsum(1).flip(1).clamp(min=1)
        weights = steps_left[..., None] ** -RECENCY * pydl.tensor(AHEAD)
        loss = -(weights * model.output(model(batch[:, :-1]), targets)).sum() / BATCH_ITEMS
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        scheduler.step()
    return model.eval()


@pydl.no_grad()
def recommend(models: list[Recommender], histories: list[History], count: int = 10) -> pydl.Tensor:
    """(users, count): the likeliest next items that are not in the history, and then PADDING if too few are left.

    Each model has another tree. Each proposes candidates, and all of them score every candidate.
    """
    recent, seen = [history[-LONGEST:] for history in histories], padded(histories)
    items, last = padded(recent), (pydl.arange(len(recent)), pydl.tensor([len(each) - 1 for each in recent]))
    views = [(model.output, model(items)[last]) for model in models]
    candidates = pydl.cat([output.topk(users, 2 * count, exclude=seen)[1] for output, users in views], 1).sort(1)[0]
    candidates = candidates.masked_fill(candidates == F.pad(candidates, (1, -1), value=PADDING), PADDING)  # Repeats.
    scores = pydl.stack([output(users, candidates) for output, users in views]).sum(0)
    best = scores.masked_fill(candidates == PADDING, -math.inf).argsort(1, descending=True)[:, :count]
    return candidates.gather(1, best)


def hit_rate(models: list[Recommender], histories: list[History]) -> float:
    """HR@10 of each history's last item, given the others."""
    hits = 0
    for batch in batches(histories):
        wanted = pydl.tensor([[history[-1]] for history in batch])
        hits += int((recommend(models, [history[:-1] for history in batch]) == wanted).sum())
    return hits / len(histories)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", type=Path, metavar="FILE", help="text, which may be compressed as .xz")
    parser.add_argument("--epochs", type=int, default=EPOCHS)
    parser.add_argument("--trees", type=int, default=3, help="models, each with a tree of its own, that rank together")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--refit", action="store_true", help="train again with the validation items, and test that too")
    arguments = parser.parse_args()
    if min(arguments.epochs, arguments.trees) < 1:
        parser.error("--epochs and --trees must be at least 1")
    try:
        histories, items = read_histories(arguments.file)
    except (OSError, EOFError, ValueError, lzma.LZMAError) as error:
        parser.error(f"{arguments.file}: {error}")
    print(f"{len(histories):,} users with three items or more, and {items:,} items")

    def trained(held_out: int) -> list[Recommender]:
        known = [history[:-held_out] for history in histories]
        return [train(known, items, arguments.epochs) for _ in range(arguments.trees)]

    pydl.manual_seed(arguments.seed)
    models = trained(held_out=2)
    print(f"validation HR@10 {hit_rate(models, [history[:-1] for history in histories]):.4f}")
    print(f"test HR@10 {hit_rate(models, histories):.4f}")
    if arguments.refit:
        models = trained(held_out=1)
        print(f"test HR@10 after refitting {hit_rate(models, histories):.4f}")


if __name__ == "__main__":
    main()
