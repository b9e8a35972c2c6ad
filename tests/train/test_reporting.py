import errno
import json
import logging
import math
import struct
import sys

import pytest

from pydl.cli import main
from pydl.errors import MissingExtraError
from pydl.tasks import _plot
from support.training import new_trainer, scripted


def test_lines_go_to_the_log_instead_of_the_screen(caplog, capsys):
    trainer, sets = scripted([2, 3], progress=True)
    with caplog.at_level(logging.INFO, "pydl"):
        trainer.run(*sets)
    starts = [
        "epoch 1: loss 0, valid_loss 2 *, ",
        "epoch 2: loss -1, valid_loss 3, ",
        "final, from epoch 1: test_loss -1",
    ]
    assert [line[: len(start)] for line, start in zip(caplog.messages, starts, strict=False)] == starts
    assert caplog.messages[3].startswith("Stopped (max_epochs) after")
    assert capsys.readouterr() == ("", "")


def test_metrics_are_strict_json_and_written_as_they_come(tmp_path):
    trainer, sets = scripted([2, math.nan], log_dir=tmp_path / "log")
    trainer.add_epoch_callback(lambda trainer: trainer.history[-1].update(rate=trainer.learning_rate))
    texts = [(tmp_path / "log/metrics.jsonl").read_text() for _ in trainer.train(*sets)]
    assert texts[0] == '{"epoch": 1, "loss": 0.0, "valid_loss": 2.0, "rate": 1.0}\n'
    first, last = map(json.loads, (tmp_path / "log/metrics.jsonl").read_text().splitlines())
    assert (first["test_loss"], last) == (-1, {"epoch": 2, "loss": -1, "valid_loss": None, "rate": 1})


def test_tensorboard(tmp_path):
    from tensorboardX.proto.event_pb2 import Event

    trainer, sets = scripted([2, 3], tensorboard_dir=tmp_path)
    trainer.run(*sets)
    (path,) = tmp_path.iterdir()
    content, points = path.read_bytes(), set()
    while content:  # A record is a length, a checksum, the event and another checksum.
        (size,) = struct.unpack_from("<Q", content)
        event, content = Event.FromString(content[12 : 12 + size]), content[16 + size :]
        points |= {(event.step, value.tag, value.simple_value) for value in event.summary.value}
    assert points == {(1, "loss", 0), (1, "valid_loss", 2), (2, "loss", -1), (2, "valid_loss", 3), (1, "test_loss", -1)}


def test_tensorboard_on_a_full_disk_does_not_end_the_run(tmp_path, monkeypatch, caplog):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("tensorboardX.record_writer.RecordWriter.flush", fail)
    trainer, sets = scripted([3, 2, 1], tensorboard_dir=tmp_path)
    assert len(trainer.run(*sets)) == 3
    assert f"{tmp_path}: cannot write it" in caplog.text


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboardX", None)
    with pytest.raises(MissingExtraError, match="`tensorboard` extra"):
        new_trainer(tensorboard_dir=tmp_path)


def test_plot_draws_each_quantity_with_its_sets_together(tmp_path, monkeypatch, capsys):
    rows = [{"epoch": 1, "loss": 3, "valid_loss": 4, "rate": 1}, {"epoch": 2, "loss": 2, "test_loss": 5, "rate": 0.01}]
    text = "\ufeff" + "".join(json.dumps(row) + "\r\n\n" for row in rows) + '{"epoch": 3, "lo'
    (tmp_path / "metrics.jsonl").write_text(text, "utf-8")
    panels, draw = [], _plot._draw
    monkeypatch.setattr(_plot, "_draw", lambda axes, *rest: panels.append(axes) or draw(axes, *rest))
    assert main(["plot", str(tmp_path)]) == 0
    assert capsys.readouterr().out == f"{tmp_path / 'curves.png'}\n"
    assert (tmp_path / "curves.png").read_bytes().startswith(b"\x89PNG")
    assert [(axes.get_title(), axes.get_yscale()) for axes in panels] == [("loss", "linear"), ("rate", "log")]
    curves = {line.get_label(): line.get_xydata().tolist() for line in panels[0].lines}
    assert curves == {"train": [[1, 3], [2, 2]], "valid": [[1, 4]], "test": [[2, 5]], "lowest: 4, epoch 1": [[1, 4]]}


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        (None, [], "it has no metrics.jsonl"),
        (b"", [], "no finished epoch"),
        (b'{"epoch": 1, "loss": 1}\n\xff\n', [], "metrics.jsonl:2: the line is not a JSON object"),
        (b"[1]\n", [], "metrics.jsonl:1:"),
        (b'{"epoch": 1, "loss": 1}\n', ["--out", "curves.doc"], "must end in .png"),
    ],
)
def test_plot_mistakes(tmp_path, capsys, content, flags, message):
    if content is not None:
        (tmp_path / "metrics.jsonl").write_bytes(content)
    assert main(["plot", str(tmp_path), *flags]) == 2
    assert message in capsys.readouterr().err
