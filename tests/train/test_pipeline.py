import math
import sys

import numpy as np
import pytest

import pydl
from pydl import Trainer, TrainerConfig, nn, optim
from pydl.errors import ArgumentError, TrainingError
from pydl.train import GradientPipeline
from support.processes import output_of
from support.training import batches_of, bytes_of, in_batches, new_tagger, new_trainer, tagging_data, tagging_loss

EVERY_OPTION = {"weight_l1": 0.01, "weight_l2": 0.02, "gradient_clipping": 1, "weight_bound": 0.6}


@pytest.mark.parametrize(
    ("options", "kind", "settings"),
    [
        ({}, "Adam", {}),
        ({"method": "ADAM", "beta1": 0.5, "eps": 0.1}, "Adam", {"betas": (0.5, 0.999), "eps": 0.1}),
        ({"method": "AdamW"}, "AdamW", {}),
        ({"method": "SGD", "weight_decay": 0.1}, "SGD", {"lr": 0.01, "weight_decay": 0.1}),
        ({"method": "Momentum"}, "SGD", {"lr": 0.01, "momentum": 0.9}),
        ({"method": "adagrad"}, "Adagrad", {}),
        ({"method": "FINETUNING_ADAGRAD"}, "Adagrad", {"initial_accumulator_value": 1}),
        ({"method": "adadelta", "rho": 0.5}, "Adadelta", {"rho": 0.5}),
        ({"method": "RMSProp", "rho": 0.5, "momentum": 0.3}, "RMSprop", {"alpha": 0.5, "momentum": 0.3}),
    ],
)
def test_each_method_is_its_optimizer(options, kind, settings):
    batches, state = in_batches(tagging_data(20)), None
    trainer = Trainer(new_tagger(), tagging_loss, options, max_epochs=1, progress=False)
    trainer.run(batches)
    model = new_tagger()
    optimizer = getattr(optim, kind)(model.parameters(), **settings)
    for batch in batches:
        optimizer.zero_grad()
        result = tagging_loss(model, *map(pydl.from_numpy, batch), state)
        result["loss"].backward()
        optimizer.step()
        state = tuple(part.detach() for part in result["state"])
    assert bytes_of(trainer.model) == bytes_of(model)


def test_the_order_is_l1_clipping_l2_update_bound_on_touched_rows(rng):
    model = nn.ModuleList([nn.Embedding(9, 4, sparse=True), nn.Linear(300, 400, bias=False)]).double()
    table, dense = (each.detach().numpy().copy() for each in model.parameters())
    rows, upstream = [2, 5], rng.standard_normal(dense.shape)
    pipeline = GradientPipeline(model, method="sgd", learning_rate=2, **EVERY_OPTION)
    (model[0](pydl.tensor([5, 2, 5])).sum() + (model[1].weight * pydl.from_numpy(upstream)).sum()).backward()
    assert pipeline.step()

    grads = [[[1], [2]] + 0.01 * np.sign(table[rows]), upstream + 0.01 * np.sign(dense)]
    norm = math.sqrt(sum((grad**2).sum() for grad in grads))
    table[rows], dense = (
        np.clip(weights - 2 * (grad / norm + 0.04 * weights), -0.6, 0.6)
        for weights, grad in zip([table[rows], dense], grads, strict=True)
    )
    assert (pipeline.gradient_norm, model[0].weight.grad.is_sparse) == (pytest.approx(norm), True)
    np.testing.assert_allclose(model[0].weight.detach().numpy(), table, atol=1e-8)
    np.testing.assert_allclose(model[1].weight.detach().numpy(), dense, atol=1e-8)


@pytest.mark.unsanitized
@pytest.mark.skipif(sys.platform != "linux", reason="it reads the peak memory from /proc")
def test_no_option_makes_a_temporary_the_size_of_the_model():
    code = f"""
        import re, pydl
        from pydl.train import GradientPipeline
        def peak(): return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
        table, dense = (pydl.nn.Parameter(pydl.ones(10_000, 1000)) for _ in range(2))
        dense.grad = pydl.ones(10_000, 1000)
        pydl.nn.functional.embedding(pydl.tensor([5]), table, sparse=True).sum().backward()
        pipeline, before = GradientPipeline([table, dense], {EVERY_OPTION}, method="sgd"), peak()
        assert pipeline.step()
        print(peak() - before)
    """
    assert int(output_of(code)) < 10_000  # Kilobytes. Each parameter has 40,000.


def two_gradients(table_grad, dense_grad, **options):
    """What a step at rate 1 subtracts from an embedding and from another weight."""
    model = nn.ModuleList([nn.Embedding(1, 1, sparse=True), nn.Linear(1, 1, bias=False)])
    for each in model.parameters():
        each.detach().zero_()
    (model[0](pydl.tensor([0])) * table_grad + model[1].weight * dense_grad).sum().backward()
    has_stepped = GradientPipeline(model, method="sgd", learning_rate=1, **options).step()
    return [has_stepped, *(-each.item() for each in model.parameters())]


@pytest.mark.parametrize(
    ("grads", "options", "expected"),
    [
        ((3, 4), {"gradient_clipping": 1}, [True, 0.6, 0.8]),
        ((3, 4), {"gradient_clipping": 1, "avoid_compute_embed_norm": True}, [True, 0.75, 1]),
        ((3e30, 4e30), {"gradient_clipping": 1}, [True, 0.6, 0.8]),
        ((3, 4), {"gradient_tolerance": 5.1}, [True, 3, 4]),
        ((3, 4), {"gradient_tolerance": 4.9}, [False, 0, 0]),
        ((3, 4), {"gradient_tolerance": 4.9, "gradient_clipping": 1}, [False, 0, 0]),
        ((3, math.inf), {}, [False, 0, 0]),
        ((math.nan, 4), {"gradient_clipping": 1, "avoid_compute_embed_norm": True}, [False, 0, 0]),
        ((math.nan, 4), {"fixed_parameters": "0"}, [True, 0, 4]),
    ],
)
def test_the_guards_are_independent(grads, options, expected):
    assert two_gradients(*grads, **options) == pytest.approx(expected, rel=1e-5)


def test_without_avoid_nan_it_raises():
    with pytest.raises(TrainingError, match="norm of nan"):
        two_gradients(math.nan, 1, avoid_nan=False)


def test_the_bound_leaves_the_optimizers_state_alone():
    trainer = new_trainer(lambda model, x: 50 * model.value, method="adam", weight_bound=0.5)
    trainer.run(batches_of([0] * 3))
    state = trainer.optimizer.state[trainer.model.value]
    assert (trainer.model.value.item(), int(state["step"])) == (-0.5, 3)
    assert state["exp_avg"].item() == pytest.approx(50 * (1 - 0.9**3))


@pytest.mark.parametrize("has_own_optimizer", [False, True])
def test_fixed_parameters(has_own_optimizer):
    model = new_tagger()
    before, fixed = bytes_of(model), ["rnn", "output.bias", model.embedding]
    optimizer = optim.AdamW(model.parameters()) if has_own_optimizer else None
    trainer = Trainer(model, tagging_loss, EVERY_OPTION, optimizer=optimizer, fixed_parameters=fixed, progress=False)
    trainer.run(in_batches(tagging_data(5)))
    assert [name for name, content in bytes_of(model).items() if content != before[name]] == ["output.weight"]
    assert all(each.requires_grad for each in model.parameters())


def test_penalties_act_but_are_not_reported():
    def loss(model, x):
        hidden = x * (model.value + 1)
        return {"loss": 0 * hidden.sum() + 7, "hidden": [hidden]}

    trainer = new_trainer(loss, hidden_l1=0.1, hidden_l2=0.01, weight_l1=1, weight_l2=1)
    data = [(np.array([[1, -2], [3, 4]], np.float32),)]
    assert trainer.run(data, data, data) == [{"epoch": 1, "loss": 7, "valid_loss": 7, "test_loss": 7}]
    assert trainer.model.value.item() == pytest.approx(-(0.1 * 10 + 0.01 * 2 * 30) / 2)


def test_configs_are_not_shared_or_changed():
    model, options, config = new_tagger(), {"learning_rate": 0.5}, TrainerConfig({"patience": 2}, method="sgd")
    Trainer(model, tagging_loss, options, method="sgd").scale_learning_rate(0.1)
    assert Trainer(model, tagging_loss, config, method="adam").config == TrainerConfig(patience=2, method="adam")
    assert (options, config.method) == ({"learning_rate": 0.5}, "sgd")
    assert GradientPipeline(model.parameters(), None).optimizer.param_groups[0]["lr"] == 0.001


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"patiense": 1}, "Did you mean 'patience'"),
        ({"patience": 0}, "at least 1"),
        ({"weight_l2": None}, "`weight_l2` must be a finite number"),
        ({"gradient_clipping": "5"}, "positive number"),
        ({"avoid_nan": "no"}, "True or False"),
        ({"checkpoint_every": 5}, "needs a `checkpoint_dir`"),
        ({"rho": 0.5}, "'adam' has no `rho`"),
        ({"fixed_parameters": ["rn"]}, "names no part"),
        ({"fixed_parameters": pydl.ones(1)}, "not a parameter"),
    ],
)
def test_mistakes(options, message):
    with pytest.raises(ArgumentError, match=message):
        GradientPipeline(new_tagger(), TrainerConfig(**options))
