"""`pydl train lm` with its defaults on a real corpus, against the same network with a full softmax in PyTorch."""

import itertools
import json
import logging
import os
import tempfile
import time
from pathlib import Path

from isolation import import_library, in_fresh_process

PYTORCH_STEPS = 300
WARM_UP_STEPS = 5


def _train_pydl(train: Path, valid: Path, epochs: int) -> list[tuple[float, float, int]]:
    """For each epoch: the seconds since the start, the validation perplexity, and the resident bytes (on Linux)."""
    started, marks = time.perf_counter(), []

    class AfterEachEpoch(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if record.getMessage().startswith("validation perplexity"):
                pages = int(Path("/proc/self/statm").read_text().split()[1])
                marks.append((time.perf_counter() - started, pages * os.sysconf("SC_PAGE_SIZE")))

    logging.getLogger("pydl").addHandler(AfterEachEpoch())
    logging.getLogger("pydl").setLevel(logging.INFO)
    with tempfile.TemporaryDirectory() as out:
        import_library("pydl").tasks.train_lm(train, out, valid=valid, epochs=epochs, progress=False)
        rows = map(json.loads, Path(out, "metrics.jsonl").read_text().splitlines())
    return [(seconds, row["valid_perplexity"], memory) for (seconds, memory), row in zip(marks, rows, strict=True)]


def _pytorch_epoch_seconds(train: Path) -> float:
    """Extrapolated from the first steps. Unlike pydl's figure, it leaves out reading, validation and saving."""
    from pydl.tasks._lm.batches import TokenBatches
    from pydl.tasks._lm.corpus import read_corpus

    torch, (vocabulary, tokens) = import_library("torch"), read_corpus(train)
    nn, batches, words = torch.nn, TokenBatches(tokens, vocabulary, 20), len(vocabulary)
    layers = nn.ModuleList([nn.Embedding(words, 200), nn.LSTM(200, 200, 2, dropout=0.2), nn.Linear(200, words)])
    (embed, rnn, output), dropout = layers, nn.Dropout(0.2)
    nn.init.uniform_(embed.weight, -0.1, 0.1)
    optimizer, state, marks = torch.optim.SGD(layers.parameters(), lr=20), None, []
    for batch in itertools.islice(batches, WARM_UP_STEPS + PYTORCH_STEPS):
        inputs, targets = (torch.from_numpy(part).long() for part in batch)
        features, state = rnn(dropout(embed(inputs)), state)
        optimizer.zero_grad()
        nn.functional.cross_entropy(output(dropout(features)).flatten(0, 1), targets.flatten()).backward()
        nn.utils.clip_grad_norm_(layers.parameters(), 0.25)
        optimizer.step()
        state = tuple(part.detach() for part in state)
        marks.append(time.perf_counter())
    marks = marks[min(WARM_UP_STEPS - 1, len(marks) // 2) :]
    return len(batches) * (marks[-1] - marks[0]) / max(len(marks) - 1, 1)


def compare_epochs(train: Path, valid: Path, epochs: int) -> None:
    rows = in_fresh_process(_train_pydl, train, valid, epochs)
    for epoch, (seconds, perplexity, memory) in enumerate(rows, 1):
        growth = f"{memory / 2**20:.1f} MiB ({memory / rows[0][2] - 1:+.2%})"
        print(f"pydl after epoch {epoch}: {seconds:.1f} s, validation perplexity {perplexity:.1f}, {growth}")
    theirs = in_fresh_process(_pytorch_epoch_seconds, train)
    print(f"PyTorch with a full softmax: {theirs:.0f} s an epoch, {theirs / rows[0][0]:.1f}x pydl's first.")
