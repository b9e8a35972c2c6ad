"""`pydl train text`, with no options, beside its peers. It prints the tables of docs/many-labels.md.

    python benchmarks/linear_classifier.py --tib-sid DIR --cooking FILE --imdb FILE --sst2 DIR --peer-python PATH
    python benchmarks/linear_classifier.py --own train.txt test.txt --peer-python PATH

It measures every row whose data is given, or those in --rows. Each model has a process of its own, and one thread.
Training time is the processor time of that whole process, from its start to the saved model, and memory is its peak by
then. Prediction time runs from raw texts to five labels each, in one batch; "alone" is one text and one label a call.
pydl's micro-F1 is at the threshold that it chose in training, and a peer's at the best one for the test set.

PECOS needs an old NumPy, and so an environment of its own: `pip install 'numpy<2' 'scipy<1.14' scikit-learn
fasttext-community`, and then `pip install --no-deps libpecos`. It is XR-Linear with its defaults and 32 splits, on
TF-IDF of words. The SVM is scikit-learn's LinearSVC on TF-IDF of words, pairs of words, and runs of 2 to 5 characters.
fastText has its tutorial's settings, and is timed on text that is already lower-cased and split.
"""

import argparse
import json
import lzma
import os
import pickle
import random
import re
import resource
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

PREFIX, K, ROUNDS = "__label__", 5, 3
FEW, SAMPLES, FEW_LABELS = (5, 20, 100), 5, 20

Lines = tuple[list[str], list[str]]  # To train on, and to test on.
Ranking = list[tuple[str, float]]


class Model(NamedTuple):
    rank: Callable[[list[str]], list[Ranking]]
    alone: Callable[[Any], object] | None = None
    argument: Callable[[str], Any] = str  # What `alone` takes for a text.
    micro_f1: Callable[[Path], float] | None = None


def lines_of(path: Path) -> list[str]:
    return path.read_bytes().decode().rstrip("\n").split("\n")


def parsed(line: str) -> tuple[list[str], str]:
    words = line.split(" ")
    labels = [word.removeprefix(PREFIX) for word in takewhile(lambda word: word.startswith(PREFIX), words)]
    return labels, " ".join(words[len(labels) :])


def write(path: Path, lines: list[str]) -> Path:
    path.write_bytes("".join(f"{line}\n" for line in lines).encode())
    return path


def train_pydl(path: Path, folder: Path) -> Callable[[], Model]:
    from pydl.tasks import load, train_text

    train_text(path, folder, progress=False)

    def loaded() -> Model:
        model = load(folder)
        rank = partial(model.predict, k=K)
        return Model(rank, model.predict, lambda text: [text], lambda test: model.evaluate(test)["micro_f1"])

    return loaded


def peer_data(path: Path, vectorizer: object) -> tuple[object, object, np.ndarray]:
    from sklearn.preprocessing import MultiLabelBinarizer

    labels, texts = zip(*map(parsed, lines_of(path)), strict=True)
    binarizer = MultiLabelBinarizer(sparse_output=True)
    targets = binarizer.fit_transform(labels).astype(np.float32)
    return vectorizer.fit_transform(texts).sorted_indices(), targets.sorted_indices(), binarizer.classes_


def train_pecos(path: Path, folder: Path, ngrams: int = 1) -> Callable[[], Model]:
    from pecos.xmc import Indexer, LabelEmbeddingFactory
    from pecos.xmc.xlinear.model import XLinearModel
    from sklearn.feature_extraction.text import TfidfVectorizer

    vectorizer = TfidfVectorizer(dtype=np.float32, min_df=2, ngram_range=(1, ngrams), sublinear_tf=True)
    features, targets, names = peer_data(path, vectorizer)
    embeddings = LabelEmbeddingFactory.create(targets, features, method="pifa", threads=1)
    clusters = Indexer.gen(embeddings, nr_splits=32, threads=1)
    XLinearModel.train(features, targets, C=clusters, threads=1).save(str(folder))

    def loaded() -> Model:
        model = XLinearModel.load(str(folder), is_predict_only=True)

        def rank(texts: list[str]) -> list[Ranking]:
            scores = model.predict(vectorizer.transform(texts).sorted_indices(), beam_size=10, only_topk=K, threads=1)
            pairs = list(zip(names[scores.indices].tolist(), scores.data.tolist(), strict=True))
            return [pairs[span] for span in map(slice, scores.indptr, scores.indptr[1:])]

        return Model(rank)

    return loaded


def train_svm(path: Path, folder: Path) -> Callable[[], Model]:
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.pipeline import make_union
    from sklearn.svm import LinearSVC

    kinds = {"word": (1, 2), "char_wb": (2, 5)}
    vectorizer = make_union(*(TfidfVectorizer(analyzer=a, ngram_range=n, sublinear_tf=True) for a, n in kinds.items()))
    features, targets, names = peer_data(path, vectorizer)
    models = [LinearSVC(random_state=0).fit(features, column) for column in targets.toarray().T]
    weights, biases = np.vstack([each.coef_ for each in models]), np.hstack([each.intercept_ for each in models])
    (folder / "weights").write_bytes(pickle.dumps((weights, biases)))

    def rank(texts: list[str]) -> list[Ranking]:
        return [
            list(zip(names, row, strict=True)) for row in (vectorizer.transform(texts) @ weights.T + biases).tolist()
        ]

    return lambda: Model(rank)


def train_fasttext(path: Path, folder: Path, **settings: Any) -> Callable[[], Model]:
    import fasttext

    def split(text: str) -> str:
        return re.sub(r"([.!?,'/()\":;<>])", r" \1 ", text.lower())

    labelled = [
        " ".join([*(PREFIX + label for label in labels), split(text)]) for labels, text in map(parsed, lines_of(path))
    ]
    source = write(folder / "split", labelled)
    model = fasttext.train_supervised(str(source), lr=1.0, epoch=25, wordNgrams=2, thread=1, verbose=0, **settings)
    source.unlink()
    model.save_model(str(folder / "model"))

    def rank(texts: list[str]) -> list[Ranking]:
        rows = zip(*model.predict(list(map(split, texts)), K), strict=True)
        return [[(label.removeprefix(PREFIX), p) for label, p in zip(*row, strict=True)] for row in rows]

    return lambda: Model(rank, model.predict, split)


TRAINERS = {
    "pydl": train_pydl,
    "PECOS": train_pecos,
    "PECOS, with pairs of words": partial(train_pecos, ngrams=2),
    "LinearSVC": train_svm,
    "fastText, softmax": train_fasttext,
    "fastText, tree": partial(train_fasttext, loss="hs", dim=50, bucket=200_000),
}
COLUMNS = ("P@1", "P@5", "Micro-F1", "Training, s", "A text, µs", "Alone, µs", "Model, MB", "Memory, MB")


def seconds_of(work: Callable[[], object]) -> float:
    """The least of a few rounds."""
    times = []
    for _ in range(ROUNDS):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def qualities(model: Model, test: Path) -> dict[str, float]:
    rights, texts = zip(*map(parsed, lines_of(test)), strict=True)
    ranked = [sorted(row, key=lambda pair: -pair[1])[:K] for row in model.rank(list(texts))]
    hits = [[label in right for label, _ in row] for row, right in zip(ranked, rights, strict=True)]
    row, wanted = {"P@1": 100 * np.mean([sum(each[:1]) for each in hits])}, sum(map(len, rights))
    if wanted == len(rights):
        return row
    found = np.cumsum(np.concatenate(hits)[np.argsort([-score for each in ranked for _, score in each])])
    f1 = model.micro_f1(test) if model.micro_f1 else (2 * found / (wanted + 1 + np.arange(len(found)))).max()
    return row | {"P@5": 100 * found[-1] / (K * len(hits)), "Micro-F1": 100 * f1}


def measure(name: str, test: Path, trains: list[Path]) -> list[dict[str, float]]:
    """Several training files are measured for quality alone."""
    rows = []
    for train in trains:
        with tempfile.TemporaryDirectory() as folder:
            loaded = TRAINERS[name](train, Path(folder))
            seconds, peak = time.process_time(), peak_memory()
            size = sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file())
            rows.append(qualities(model := loaded(), test))
    if len(trains) == 1:
        texts = [parsed(line)[1] for line in lines_of(test)]
        rows[0] |= {"Training, s": seconds, "Model, MB": size / 1e6, "Memory, MB": peak / 1e6}
        rows[0]["A text, µs"] = 1e6 * seconds_of(lambda: model.rank(texts)) / len(texts)
        if model.alone:
            arguments = list(map(model.argument, texts[:3000]))
            rows[0]["Alone, µs"] = 1e6 * seconds_of(lambda: all(map(model.alone, arguments))) / len(arguments)
    return rows


def peak_memory() -> int:
    """On Linux, `ru_maxrss` starts at the peak of the process that started this one."""
    if sys.platform == "linux":
        return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def with_threads(count: int) -> dict[str, str]:
    return os.environ | {"PYDL_NUM_THREADS": str(count), "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


def measured(name: str, test: Path, trains: list[Path], peer_python: str) -> list[dict[str, float]]:
    command = [
        sys.executable if name == "pydl" else peer_python,
        "-W",
        "ignore",
        __file__,
        "--job",
        name,
        test,
        *trains,
    ]
    return json.loads(subprocess.run(command, env=with_threads(1), stdout=subprocess.PIPE, check=True).stdout)


def show(*cells: object) -> None:
    print("|", " | ".join(f"{cell:.1f}" if isinstance(cell, float) else str(cell) for cell in cells), "|", flush=True)


def show_header(*names: str) -> None:
    print()
    show(*names)
    print("|" + "---|" * len(names))


def unpacked(folder: Path, name: str) -> list[str]:
    path = folder / f"{name}.xz"
    return (
        lzma.decompress(path.read_bytes()).decode().rstrip("\n").split("\n")
        if path.exists()
        else lines_of(folder / name)
    )


def data_of(row: str, source: Any) -> Lines:
    from text_classifiers import read_archive

    if row in ("cooking", "imdb"):
        return tuple(read_archive(row, source).values())
    if row == "own":
        return tuple(map(lines_of, source))
    if row == "sst2":
        return tuple([PREFIX + line for line in unpacked(source, f"stsa.binary.{part}")] for part in ("train", "test"))
    parts = (unpacked(source, f"{part}.txt") for part in ("train", "test"))
    return tuple([line.partition(" . ")[0] for line in lines] if row == "titles" else lines for lines in parts)


def as_classes(data: Lines) -> Lines:
    """The texts that have exactly one of the commonest labels, with that one alone."""
    counts = Counter(label for line in data[0] for label in parsed(line)[0])
    common = {label for label, _ in counts.most_common(FEW_LABELS)}
    parts = (((common & {*labels}, text) for labels, text in map(parsed, lines)) for lines in data)
    return tuple([f"{PREFIX}{labels.pop()} {text}" for labels, text in part if len(labels) == 1] for part in parts)


def cut(lines: list[str], most: int, seed: int) -> Iterator[str]:
    """A random sample with at most `most` lines for each label."""
    seen = Counter()
    for line in random.Random(seed).sample(lines, len(lines)):
        seen[label := line.partition(" ")[0]] += 1
        if seen[label] <= most:
            yield line


def compare_threads(train: Path, folder: Path) -> None:
    seconds, files = {1: [], 2: []}, set()
    for count in (1, 2, 1, 2):
        out, start = Path(tempfile.mkdtemp(dir=folder)), time.perf_counter()
        command = [sys.executable, "-m", "pydl", "train", "text", train, "--out", out]
        subprocess.run(command, env=with_threads(count), capture_output=True, check=True)
        seconds[count].append(time.perf_counter() - start)
        files.add((out / "model.safetensors").read_bytes())
    one, two = map(min, seconds.values())
    show("TIB-SID", one, two, f"{one / two:.2f}", "yes" if len(files) == 1 else "NO")


# For each row: its title, the flag that gives its data, and its peers.
ROWS = {
    "tib-sid": ("TIB-SID", "tib_sid", ["PECOS"]),
    "titles": ("TIB-SID's titles", "tib_sid", ["PECOS"]),
    "cooking": ("Cooking", "cooking", ["PECOS, with pairs of words", "fastText, softmax", "fastText, tree"]),
    "imdb": ("IMDB", "imdb", []),
    "sst2": ("SST-2", "sst2", ["LinearSVC"]),
    "own": ("Your own", "own", ["PECOS"]),
}


def run(arguments: argparse.Namespace, folder: Path) -> None:
    sources = {row: source for row, (_, flag, _) in ROWS.items() if (source := getattr(arguments, flag))}
    train, test, python = folder / "train.txt", folder / "test.txt", arguments.peer_python
    if rows := [row for row in sources if row in arguments.rows]:
        show_header("Data", "Model", *COLUMNS)
    for row in rows:
        list(map(write, (train, test), data_of(row, sources[row])))
        for name in ["pydl", *([] if arguments.no_peers else ROWS[row][2])]:
            [figures] = measured(name, test, [train], python)
            show(ROWS[row][0] if name == "pydl" else "", name, *(figures.get(column, "") for column in COLUMNS))
    if "few" in arguments.rows:
        show_header("Data", "Model", *(f"P@1 with {most} texts a class" for most in FEW))
        for row in (row for row in ("titles", "cooking", "imdb", "sst2") if row in sources):
            lines, questions = as_classes(data_of(row, sources[row]))
            write(test, random.Random(0).sample(questions, min(len(questions), 1000)))
            trains = [write(folder / f"{n}-{seed}.txt", [*cut(lines, n, seed)]) for n in FEW for seed in range(SAMPLES)]
            for name in ["pydl", *([] if arguments.no_peers else ["LinearSVC"])]:
                means = np.reshape([each["P@1"] for each in measured(name, test, trains, python)], (-1, SAMPLES)).mean(
                    1
                )
                show(ROWS[row][0] if name == "pydl" else "", name, *means)
    if "threads" in arguments.rows and "tib-sid" in sources:
        show_header("Data", "One thread, s", "Two threads, s", "Speed-up", "The same file")
        compare_threads(write(train, data_of("tib-sid", sources["tib-sid"])[0]), folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tib-sid", type=Path, help="a folder with train.txt and test.txt, or their .xz")
    parser.add_argument("--cooking", type=Path, help="cooking.stackexchange.tar.gz")
    parser.add_argument("--imdb", type=Path, help="the aclImdb archive")
    parser.add_argument("--sst2", type=Path, help="a folder with stsa.binary.train and .test, or their .xz")
    parser.add_argument("--own", type=Path, nargs=2, metavar=("TRAIN", "TEST"), help="two files of fastText lines")
    parser.add_argument("--rows", nargs="+", choices=(every := [*ROWS, "few", "threads"]), default=every)
    parser.add_argument("--peer-python", default=sys.executable, help="the Python that has the peers")
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--job", nargs="+", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.job:
        name, test, *trains = arguments.job
        return print(json.dumps(measure(name, Path(test), list(map(Path, trains)))))
    if not any(getattr(arguments, flag) for _, flag, _ in ROWS.values()):
        parser.error("give at least one set of data")
    with tempfile.TemporaryDirectory() as folder:
        run(arguments, Path(folder))


if __name__ == "__main__":
    main()
