from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pydl
from pydl import nn
from support.checks import assert_close
from support.processes import output_of
from support.trees import zipf


def trained_bytes():
    pydl.manual_seed(3)
    model = pydl.models.LanguageModel(3000, pydl.Tree.from_counts(zipf(3000)), hidden=96)
    optimizer = pydl.optim.Adam(model.parameters())
    for tokens in pydl.randint(3000, (3, 21, 16)):
        optimizer.zero_grad()
        model.loss(model(tokens[:-1])[0], tokens[1:]).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        optimizer.step()
    return b"".join(weight.numpy().tobytes() for weight in model.state_dict().values())


@pytest.mark.parametrize("count", [1, 2, 7])
def test_one_seed_and_thread_count_give_the_same_bytes(set_threads, count):
    set_threads(count)
    assert len({trained_bytes() for _ in range(4)}) == 1


@pytest.mark.parametrize("count", [2, 3])
def test_the_pace_of_the_threads_changes_no_recurrent_gradient(set_threads, count):
    set_threads(count)
    layer, x = nn.LSTM(8, 64, layer_norm=True, peephole=True), pydl.randn(200, 48, 8)

    def gradient_bytes():
        grads = pydl.autograd.grad(layer(x)[0].square().sum(), list(layer.parameters()))
        return b"".join(grad.numpy().tobytes() for grad in grads)

    assert len({gradient_bytes() for _ in range(20)}) == 1


def test_fork_after_threaded_work():
    code = """
        import os, signal, warnings, pydl
        warnings.simplefilter("error")  # Python warns if it finds other threads alive at a fork.

        def work():
            output, _ = layer(pydl.ones(20, 16, 64))
            return bool((pydl.ones(256, 256) @ pydl.ones(256, 256) == 256).all()), output.tolist()

        pydl.set_num_threads(2)
        layer = pydl.nn.LSTM(64, 64)
        before = work()
        child = os.fork()
        if child == 0:
            signal.alarm(60)
            os._exit(0 if work() == before else 1)
        print(before[0], os.waitpid(child, 0)[1], work() == before)
    """
    assert output_of(code) == "True 0 True"


def test_fork_while_another_thread_computes():
    code = """
        import os, signal, threading, pydl
        pydl.set_num_threads(2)
        x, done = pydl.ones(200, 200, requires_grad=True), threading.Event()

        def compute():
            while not done.is_set():
                (x @ x).sum().backward()

        thread = threading.Thread(target=compute)
        thread.start()
        statuses = set()
        for _ in range(20):
            child = os.fork()
            if child == 0:
                signal.alarm(60)
                x.grad = None
                (x @ x).sum().backward()
                os._exit(0 if (x.grad == 400).all() else 1)
            statuses.add(os.waitpid(child, 0)[1])
        done.set()
        thread.join()
        print(statuses)
    """
    assert output_of(code) == "{0}"


def test_fork_while_another_thread_loads_a_kernel_family():
    code = """
        import os, signal, sys, threading, time, pydl
        importer, entered = sys.meta_path[0], threading.Event()
        run_module = importer.exec_module
        importer.exec_module = lambda module: (entered.set(), time.sleep(0.3), run_module(module))
        x = pydl.tensor([[2.0]])
        threading.Thread(target=lambda: x.softmax(0)).start()
        assert entered.wait(60)
        child = os.fork()
        if child == 0:
            signal.alarm(20)
            os._exit(0 if x.softmax(0).item() == 1 else 1)
        print(os.waitpid(child, 0)[1])
    """
    assert output_of(code) == "0"


def test_python_threads_share_a_model_while_the_pool_is_resized(set_threads):
    layer, inputs = nn.LSTM(64, 64), pydl.randn(24, 10, 16, 64).unbind()

    def gradients(run):
        layer.zero_grad()
        list(run(lambda x: layer(x)[0].sum().backward(), inputs))
        return layer.weight_hh_l0.grad

    def in_threads(function, items):
        with ThreadPoolExecutor(4) as pool:
            results = pool.map(function, items)
            for count in (1, 4, 2, 3):
                set_threads(count)
            return list(results)

    assert_close(gradients(in_threads), gradients(map))


@pytest.mark.usefixtures("threads")
def test_denormals_are_flushed_inside_kernels_only():
    tiny = np.full(200_000, 1e-30, np.float32)
    assert not (pydl.from_numpy(tiny) * 1e-10).numpy().view(np.int32).any()
    trained_bytes()
    assert (tiny * np.float32(1e-10)).view(np.int32).all()


def test_import_leaves_the_floating_point_mode_alone():
    assert output_of("import pydl; tiny = 1e-300; print(tiny * 1e-20)") == "1e-320"
