"""`pydl train text --pretrained`."""

import shutil

import pytest

import pydl
from pydl.cli import main
from pydl.errors import ArgumentError, FileFormatError, TrainingError
from pydl.tasks import load, train_text
from pydl.tasks._pretrained import fine_tuning
from support.checks import assert_close
from support.pretrained import write_bert, write_llama
from support.texts import labelled_texts, write_labelled

PAIRS = [(text, label) for label, text in labelled_texts()]
QUICK = {"epochs": 2, "batch_size": 16, "progress": False}


@pytest.fixture
def bert(tmp_path):
    return write_bert(tmp_path / "bert")


@pytest.mark.parametrize("softmax", ["full", "tree"])
def test_it_learns_and_its_file_needs_nothing_else(bert, tmp_path, softmax):
    train, out = write_labelled(tmp_path / "train", labelled_texts()), tmp_path / "run"
    flags = f"--pretrained {bert} --out {out} --epochs 6 --batch-size 8 --lr 0.02 --dropout 0 --softmax {softmax}"
    assert main(["train", "text", str(train), *flags.split()]) == 0
    (out / "model.safetensors").rename(alone := tmp_path / "alone")
    shutil.rmtree(bert)
    model = load(alone, mmap=True)
    assert model.evaluate([(text, label) for label, text in labelled_texts(seed=1)])["accuracy"] > 0.9
    assert [labels[0][0] for labels in model.predict(["my CAFÉ , the", "a a the cloud"])] == ["food", "=sky"]
    small = load(pydl.tasks.quantize(alone, tmp_path / "small"))
    assert small.predict(["a a the cloud"]) == load(alone, quantize=True).predict(["a a the cloud"])
    assert small.evaluate(PAIRS)["accuracy"] > 0.9
    assert len(model.predict(["", "dog " * 9000], k=3)[1]) == 3


def test_it_starts_from_the_encoder(bert, tmp_path):
    model, encoder = train_text(PAIRS, tmp_path / "run", pretrained=bert, lr=1e-9, **QUICK), load(bert)
    tokens = encoder._tokenizer.encode("the cat")
    assert_close(model.model(pydl.tensor(tokens), pydl.tensor([len(tokens)])).detach(), encoder.embed(["the cat"]))


def test_a_stopped_run_ends_as_an_unbroken_one(bert, tmp_path, monkeypatch):
    options = QUICK | {"pretrained": bert, "checkpoint_every": 2}
    calls, loss = [], fine_tuning.label_loss

    def counted(*batch):
        calls.append(None)
        if len(calls) == 12:
            raise KeyboardInterrupt
        return loss(*batch)

    monkeypatch.setattr(fine_tuning, "label_loss", counted)
    with pytest.raises(KeyboardInterrupt):
        train_text(PAIRS, tmp_path / "broken", **options)
    with pytest.raises(TrainingError, match="pretrained model"):
        train_text(PAIRS, tmp_path / "broken", **options | {"pretrained": write_bert(tmp_path / "other", seed=1)})
    train_text(PAIRS, tmp_path / "broken", **options)
    resumed = len(calls) - 12
    train_text(PAIRS, tmp_path / "whole", **options)
    assert resumed < len(calls) - 12 - resumed
    assert len({(tmp_path / name / "model.safetensors").read_bytes() for name in ("broken", "whole")}) == 1


def test_several_labels_and_going_on_with_a_new_one(bert, tmp_path):
    pairs = [(text, [label, "quoted"] if "my" in text else [label]) for text, label in PAIRS]
    first = train_text(pairs, tmp_path / "first", pretrained=bert, valid=pairs[:30], **QUICK)
    assert 0 < load(tmp_path / "first")._threshold == first._threshold
    more = [*pairs[:20], ("x y z", ["letters"])]
    second = train_text(more, tmp_path / "second", init=tmp_path / "first", lr=1e-9, **QUICK)
    assert load(tmp_path / "second").labels == [*first.labels, "letters"]
    assert_close(second.model.output.weight.detach()[:-1], first.model.output.weight.detach())
    assert_close(second.model.encoder.positions.detach(), first.model.encoder.positions.detach())


@pytest.mark.parametrize(
    "option", [{"model": "cnn"}, {"model": "linear"}, {"hidden": 8}, {"ngrams": 2}, {"min_count": 2}]
)
def test_the_encoder_decides_the_shape(bert, tmp_path, option):
    with pytest.raises(ArgumentError, match=f"`{next(iter(option))}` does not go with"):
        train_text(PAIRS, tmp_path / "run", pretrained=bert, **option)


def test_what_cannot_be_begun_from(bert, tmp_path):
    with pytest.raises(ArgumentError, match="needs an encoder"):
        train_text(PAIRS, tmp_path / "run", pretrained=write_llama(tmp_path / "llama"))
    with pytest.raises(pydl.errors.FileAccessError, match="already holds a model"):
        train_text(PAIRS, bert, pretrained=bert)
    train_text(PAIRS, tmp_path / "linear", progress=False)
    with pytest.raises(ArgumentError, match="Give one of them"):
        train_text(PAIRS, tmp_path / "run", pretrained=bert, init=tmp_path / "linear")


def test_texts_without_words_are_refused(bert, tmp_path):
    with pytest.raises(FileFormatError, match="no words"):
        train_text([("\u200b", "a"), ("\u200b", "b")], tmp_path / "run", pretrained=bert, **QUICK)


def test_a_file_whose_parts_disagree_is_refused(bert, tmp_path):
    train_text(PAIRS[:10], tmp_path, pretrained=bert, **QUICK)
    contents = pydl.load(tmp_path / "model.safetensors")
    settings, shape = contents["settings"], contents["settings"]["architecture"]
    changes = [{"max_tokens": 10**6}, {"max_tokens": 1}, {"tokenizer": contents["labels"]}]
    changes += [{"settings": settings | {"pooling": "sum"}}]
    for change in ({"layers": 2**30}, {"vocabulary": 2**30}, {"heads": 0}, {"family": "gpt2"}, {"activation": "x"}):
        changes.append({"settings": settings | {"architecture": shape | change}})
    for change in changes:
        pydl.save(contents | change, tmp_path / "changed")
        with pytest.raises(FileFormatError, match="cannot be opened"):
            load(tmp_path / "changed")
