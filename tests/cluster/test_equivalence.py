"""Workers give what one process gives."""

import threading

import numpy as np
import pytest

import pydl
from pydl import Trainer, nn
from pydl.cli import main
from pydl.errors import ClusterError, FileFormatError, OutOfMemoryError
from pydl.io import ShardBatches, convert
from pydl.io._shards import folder as _shards
from pydl.nn import functional as F
from pydl.optim.lr_scheduler import ExponentialLR
from pydl.train._cluster import connection, pool
from support.clusters import EXAMPLES, counted_batches, counted_loss, counted_trainer
from support.texts import labelled_texts, write_labelled, write_text
from support.training import assert_same_weights, in_batches, new_tagger, tagging_data, tagging_loss
from support.trees import Tied, zipf

pytestmark = [pytest.mark.cluster, pytest.mark.filterwarnings("default")]
CPUS = 3


@pytest.fixture(scope="module", autouse=True)
def joined(nodes):
    """The trainers use a connection that is already open."""
    with connection.connected(nodes.address, 0):
        yield


def assert_same_runs(new, sets, workers=2, controllers=lambda trainer: ()):
    trainers = new(), new(workers=workers, min_workers=workers)
    alone, shared = (trainer.run(*sets, controllers=controllers(trainer)) for trainer in trainers)
    assert shared == [pytest.approx(row, abs=1e-4, nan_ok=True) for row in alone]
    assert_same_weights(trainers[1].model, trainers[0].model, 1e-4)
    return trainers[1]


def test_each_example_counts_once_and_sparse_gradients_travel_as_rows():
    traffic = []

    def new(**options):
        trainer = counted_trainer(**options)
        if options:
            trainer.add_iter_callback(lambda t: traffic.append((t._executor.bytes_sent, t._executor.bytes_received)))
        return trainer

    model = assert_same_runs(new, [counted_batches()] * 3).model
    assert model.uses.tolist() == pytest.approx([3] * EXAMPLES, abs=1e-4)
    dense = 4 * (sum(each.numel() for each in model.parameters()) - model.table.weight.numel())
    assert all(dense < size <= dense + 40 * (8 * 4 + 8) for size in traffic[2])


def test_a_tied_weight_travels_once_and_as_rows(rng):
    tree, traffic = pydl.Tree.from_counts(zipf(30_000)), []
    batches = [tuple(rng.integers(30_000, size=(2, 8))) for _ in range(4)]

    def loss(model, ids, targets):
        return model(ids, targets)

    def new(**options):
        pydl.manual_seed(0)
        settings = {"method": "adam", "learning_rate": 0.01, "gradient_clipping": 0.25, "max_epochs": 2}
        trainer = Trainer(Tied(8, tree), loss, settings, progress=False, **options)
        if options:
            trainer.add_iter_callback(lambda t: traffic.append((t._executor.bytes_sent, t._executor.bytes_received)))
        return trainer

    model = assert_same_runs(new, [batches]).model
    assert model.embedding.output is model.output
    assert all(0 < size < 4 * model.output.weight.numel() / 10 for size in traffic[2])


def test_options_carried_state_and_a_tree_of_sums(monkeypatch):
    monkeypatch.setattr(pool, "FAN_IN", 2)
    options = {"method": "adam", "learning_rate": 0.01, "gradient_accumulation": 2, "gradient_clipping": 0.3}
    options |= {"weight_l2": 0.01, "hidden_l2": 0.01, "weight_averaging": 0.5, "fixed_parameters": "output.bias"}

    def loss(model, x, y, state=None):
        return tagging_loss(model, x, y, state and tuple(each[:, : len(x)] for each in state))

    def new(**more):
        return Trainer(new_tagger(dropout=0), loss, options, max_epochs=2, progress=False, **more)

    sets = in_batches(tagging_data(39)), in_batches(tagging_data(22, seed=1))
    assert_same_runs(new, sets, 3, lambda trainer: [ExponentialLR(trainer.optimizer, 0.5)])


def test_nan_and_lack_of_memory_on_one_worker_and_a_callback_that_writes(caplog):
    def loss(model, numbers, *others):
        if 0 in numbers.tolist() and len(numbers) > 2:
            raise MemoryError
        return counted_loss(model, numbers, *others) * (np.nan if 20 in numbers.tolist() else 1)

    def new(**options):
        trainer = counted_trainer(loss, **options)
        trainer.add_iter_callback(lambda trainer: trainer.model.table.weight.detach().mul_(0.9))
        return trainer

    uses = assert_same_runs(new, [counted_batches()]).model.uses
    assert uses.tolist() == pytest.approx([3] * 11 + [0] * 11 + [3] * 23, abs=1e-4)
    assert "a worker now runs its share in up to 4 parts" in caplog.text


def test_running_statistics_are_averaged_and_dropout_differs_between_workers():
    def loss(model, x):
        return {"loss": model.norm(x).sum(), "weight": len(x)} | {f"draw_{len(x)}": pydl.rand(())}

    model = nn.ModuleDict({"norm": nn.BatchNorm1d(1, momentum=0.5)})
    batches = [(pydl.arange(5.0).view(5, 1),)] * 2
    first, second = Trainer(model, loss, max_epochs=2, progress=False, workers=2, min_workers=2).run(batches)
    assert (model.norm.running_mean.item(), model.norm.num_batches_tracked.item()) == (pytest.approx(2 * 15 / 16), 4)
    assert len({row[name] for row in (first, second) for name in ("draw_2", "draw_3")}) == 4


def test_local_steps_are_averaged_with_the_optimizers_state():
    def loss(model, numbers, words, labels):
        return F.cross_entropy(model.output(model.hidden(model.table(words).mean(1)).tanh()), labels)

    batches, options = [tuple(each[:10] for each in batch) for batch in counted_batches()[:4]], {"method": "momentum"}
    shared = counted_trainer(loss, **options, max_epochs=2, workers=2, min_workers=2, sync_every=2)
    shared.run(batches)
    twins = [counted_trainer(loss, **options) for _ in range(2)]
    for start in (0, 2, 0, 2):
        for twin, rows in zip(twins, (slice(5), slice(5, 10)), strict=True):
            for batch in batches[start : start + 2]:
                twin.optimizer.zero_grad()
                loss(twin.model, *(pydl.from_numpy(each[rows]) for each in batch)).backward()
                twin.optimizer.step()
        tensors = [[*t.model.parameters(), *(s["momentum_buffer"] for s in t.optimizer.state.values())] for t in twins]
        for one, other in zip(*tensors, strict=True):
            other.detach().copy_(one.detach().add_(other.detach()).div_(2))
    assert shared.step == 4
    assert_same_weights(shared.model, twins[0].model, 1e-5)


def test_workers_read_their_own_shards_and_name_a_damaged_one(tmp_path, monkeypatch):
    paths = convert(tmp_path, (row for batch in counted_batches() for row in zip(*batch, strict=True)), 10)
    alone, shared = (
        counted_trainer(fixed_parameters="uses", **each) for each in ({}, {"workers": 2, "min_workers": 2})
    )
    history = alone.run(ShardBatches(tmp_path, 8, shuffle=True), ShardBatches(tmp_path, 8))
    monkeypatch.setattr(_shards, "read_chunk", None)  # In this process only.
    assert shared.run(ShardBatches(tmp_path, 8, shuffle=True), ShardBatches(tmp_path, 8)) == [
        pytest.approx(row, abs=1e-4) for row in history
    ]
    assert_same_weights(shared.model, alone.model, 1e-4)
    paths[2].write_bytes(paths[2].read_bytes().replace(b"tuple", b"tupel"))
    with pytest.raises(FileFormatError, match=r"batch 3 of epoch 1 .*data-00002\.shard: the shard is damaged"):
        counted_trainer(workers=1).run(ShardBatches(tmp_path, 8))


@pytest.mark.parametrize(("raised", "kind"), [(KeyError, ClusterError), (MemoryError, OutOfMemoryError)])
def test_a_task_that_keeps_failing_is_named(tmp_path, raised, kind):
    def loss(model, numbers, *others):
        if numbers.tolist()[:1] == [28]:
            with open(tmp_path / "tries", "a") as file:
                file.write("x" * (raised is KeyError or len(numbers) == 1))
            raise raised("no luck")
        return counted_loss(model, numbers, *others)

    with pytest.raises(kind, match=r"batch 3 of epoch 1 \(part 2 of 2\) failed 3 times: .*no luck"):
        counted_trainer(loss, workers=2, min_workers=2, max_task_tries=3).run(counted_batches())
    assert (tmp_path / "tries").read_text() == "xxx"


def test_what_cannot_be_sent_is_explained():
    lock = threading.Lock()
    with pytest.raises(ClusterError, match="must be sent to the workers, but cannot"):
        counted_trainer(lambda *arguments: lock and counted_loss(*arguments), workers=1).run(counted_batches())


@pytest.mark.parametrize("recipe", ["lm", "text", "image"])
def test_recipes(tmp_path, nodes, rng, recipe, capsys):
    if recipe == "lm":
        flags = [write_text(tmp_path / "in", 200), "--hidden", 8, "--dropout", 0, "--softmax", "tree"]
    elif recipe == "text":
        flags = [write_labelled(tmp_path / "in", labelled_texts()), "--model", "lstm", "--hidden", 8, "--dropout", 0]
    else:
        np.savez(tmp_path / "in.npz", images=rng.random((60, 4, 4)), labels=rng.integers(0, 3, 60))
        flags = [tmp_path / "in.npz", "--model", "mlp", "--batch-size", 10]
    for name, more in {"alone": [], "shared": ["--workers", 2, "--address", nodes.address]}.items():
        assert main([*map(str, ["train", recipe, *flags, "--epochs", 1, "--out", tmp_path / name, *more])]) == 0
    assert "Training on 2 of 2 workers" in capsys.readouterr().err
    assert_same_weights(*(pydl.tasks.load(tmp_path / name).model for name in ("shared", "alone")), 1e-4)
