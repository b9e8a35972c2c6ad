"""One model answers several threads at once, and lets go of the GIL while it computes."""

import copy
import multiprocessing
import sys
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import pydl
from pydl import nn
from pydl.tasks._image.trained import MODEL_VERSION, ImageSettings
from support.texts import tagged, write_text

STORED = Path(__file__).parents[1] / "stored"


@contextmanager
def switching_every(seconds):
    previous = sys.getswitchinterval()
    sys.setswitchinterval(seconds)
    try:
        yield
    finally:
        sys.setswitchinterval(previous)


def assert_same_at_once(requests, repeats=4):
    """The threads go first, so that they also race for whatever is made on first use."""
    random_state = pydl.get_rng_state()
    with switching_every(1e-5), ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda request: request(), requests * repeats))
    assert answers == [request() for request in requests] * repeats
    assert pydl.get_rng_state().equal(random_state)


def image_model(folder, network):
    settings = ImageSettings(network, (1, 16, 16), ["0", "1", "2"], 0, 255)
    contents = {"task": "image", "version": MODEL_VERSION, "settings": asdict(settings)}
    pydl.save(contents | {"weights": settings.build().state_dict()}, folder / "model.safetensors")
    return pydl.tasks.load(folder)


def test_language_model(tmp_path, threads):
    model, text = pydl.tasks.load(STORED / "lm-1.safetensors"), write_text(tmp_path / "text", 20)
    requests = [partial(model.generate, "dogs", words=15, temperature=3, seed=seed) for seed in range(4)]
    assert_same_at_once(
        [*requests, partial(model.evaluate, text), lambda: pydl.tasks.load(STORED / "lm-1.safetensors").vocabulary]
    )


@pytest.mark.parametrize("name", ["1-bag", "1-cnn", "1-lstm", "2-linear"])
def test_text_classifier(tmp_path, name):
    model = pydl.tasks.load(STORED / f"text-{name}.safetensors")
    texts = [
        " ".join([["very", "the", "café", "don't", "goal", "Ж"][n * n % 6] for n in range(size)]) for size in range(80)
    ]
    (tmp_path / "test.csv").write_text("label,text\n" + "".join(f"food,a {text}\n" for text in texts), "utf-8")
    requests = [partial(model.predict, texts[start::3], k=2) for start in range(3)]
    assert_same_at_once([*requests, partial(model.evaluate, tmp_path / "test.csv")])


@pytest.mark.parametrize("most", [1, 3])
def test_the_default_text_classifier_with_many_labels(tmp_path, threads, most):
    """Requests of many texts release the GIL, and those of one text share the model's smallest paths."""
    pydl.tasks.train_text(tagged(1500, 300, most=most), tmp_path, valid=(new := tagged(600, 300, 1)), progress=False)
    model, texts = pydl.tasks.load(tmp_path, mmap=True), [text for text, _ in new]
    requests = [partial(model.predict, texts[start::3], k=5 + 60 * start) for start in range(3)]
    requests += [partial(model.predict, [text], threshold="auto") for text in texts[:40]]
    assert_same_at_once([*requests, partial(model.evaluate, new, k=3, report=True)])
    assert lets_others_run(partial(model.predict, texts), tries=500)


def test_image_models(tmp_path, rng):
    pixels = rng.integers(0, 256, (6, 16, 16), np.uint8)
    np.savez(tmp_path / "images.npz", images=pixels, labels=np.arange(6) % 3)
    classifier, generator = image_model(tmp_path, "cnn"), image_model(tmp_path, "draw")
    requests = [partial(each.evaluate, tmp_path / "images.npz") for each in (generator, generator, classifier)]
    requests.append(lambda: generator.generate(tmp_path / f"{threading.get_ident()}.png", count=1, seed=1).read_bytes())
    assert_same_at_once([*requests, partial(classifier.predict, pixels, k=3)], repeats=2)


def layer_calls():
    """Large enough that kernels release the GIL, which the smallest do not."""
    x, tree = pydl.randn(24, 8, 64), nn.SoftmaxTree(64, pydl.Tree.from_counts(np.arange(3000)))
    images, rows = pydl.randn(8, 8, 16, 16), pydl.randn(192, 64)
    return {
        "linear": partial(nn.Linear(64, 64), x),
        "lstm": lambda layer=nn.LSTM(64, 32, dropout=0.5, num_layers=2).eval(): layer(x)[0],  # noqa: B008
        "convolution": partial(nn.Conv2d(8, 8, 3), images),
        "batch norm": partial(nn.BatchNorm2d(8).eval(), pydl.randn(8, 8, 64, 64)),
        "transformer": partial(nn.TransformerEncoderLayer(64, 4, 64).eval(), x),
        "tree topk": lambda: tree.topk(rows, 3)[0],
        "tree sample": lambda: tree.sample(rows, generator=pydl.Generator().manual_seed(0)),
    }


def test_modules_in_evaluation_mode(threads):
    def answer(call):
        with pydl.no_grad():
            return call().numpy().tobytes()

    assert_same_at_once([partial(answer, call) for call in layer_calls().values()], repeats=6)


def lets_others_run(call, tries):
    """Python never takes the GIL away here, so the other thread can only run if `call` gives it up."""
    gate, has_run = threading.Lock(), []
    gate.acquire()
    other = threading.Thread(target=lambda: has_run.append(gate.acquire()))
    call()  # Imports release the GIL too.
    with switching_every(1000):
        other.start()
        gate.release()
        for _ in range(tries):
            if has_run:
                break
            call()
        result = bool(has_run)
        other.join()
    return result


def test_the_gil_is_released_during_inference():
    assert not lets_others_run(lambda: sum(range(100_000)), tries=20)
    calls = layer_calls()
    calls["generate"] = partial(pydl.tasks.load(STORED / "lm-1.safetensors").generate, "dogs " * 999, words=1, seed=0)
    with pydl.no_grad():
        assert [name for name, call in calls.items() if not lets_others_run(call, tries=5000)] == []


def answer_of(model):
    if hasattr(model, "vocabulary"):
        return model.generate("dogs", words=5, seed=0)
    return model.predict(["the café"] if hasattr(model, "predictions") else np.uint8([[[200, 200], [0, 0]]]), k=2)


def test_a_loaded_model_can_be_copied_and_sent_to_another_process():
    models = [
        pydl.tasks.load(path) for kind in ("lm", "text", "image") for path in STORED.glob(f"{kind}-*.safetensors")
    ]
    wanted = list(map(answer_of, models))
    assert list(map(answer_of, copy.deepcopy(models))) == list(map(answer_of, map(copy.copy, models))) == wanted
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert list(map(answer_of, pool.map(copy.copy, models))) == wanted
