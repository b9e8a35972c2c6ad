"""`pydl run`. None of these needs PyTorch, and with it installed they show that it stays hidden."""

import os
import signal
import sys
import textwrap
from pathlib import Path

import pytest

import pydl
from pydl.cli import main
from support.processes import output_of, run_python


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def script(code, name="script.py"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(textwrap.dedent(code), encoding="utf-8")
    return name


def test_every_path_under_torch_is_pydls_own_module(capfd):
    script("import torch.nn.functional as F\nfrom torch.optim.lr_scheduler import StepLR", "package/__init__.py")
    code = """
        import importlib, importlib.metadata, importlib.util, pickle, subprocess, sys
        import package, pydl, torch
        assert torch is pydl and package.F is pydl.nn.functional and package.StepLR is pydl.optim.lr_scheduler.StepLR
        for path in '''amp.grad_scaler autograd.function backends.cudnn cuda.amp.autocast_mode distributed.optim export
            distributions.categorical distributions.kl hub jit.annotations multiprocessing nn.attention nn.modules.loss
            nn.parallel.distributed nn.utils.rnn onnx optim.adamw testing utils.checkpoint utils.data.distributed
            utils.model_zoo version'''.split():
            assert importlib.import_module(f"torch.{path}") is sys.modules[f"pydl.{path}"], path
        assert pydl.nn.functional.__spec__.name == "pydl.nn.functional"
        assert importlib.util.find_spec("torch.absent") is None and not hasattr(torch, "absent")

        assert importlib.metadata.version("torch") == torch.__version__ == torch.version.__version__
        assert (2, 9) < torch.__version__ < "10.0" and torch.__version__ >= "2.9.1" and torch.version.cuda is None
        import torch._dynamo
        torch._dynamo.config.suppress_errors = True
        assert torch.nn.init.constant(torch.zeros(1), 3).item() == 3
        F, image = torch.nn.functional, torch.tensor([[[[0.0, 3]]]])
        assert F.upsample(image, (1, 4)).tolist() == F.upsample_nearest(image, (1, 4)).tolist() == [[[[0, 0, 3, 3]]]]
        torch.testing.assert_close(F.upsample_bilinear(image, (1, 4)).flatten(), torch.arange(4.0))
        assert torch.cuda.max_memory_allocated() == 0
        assert not isinstance(torch.zeros(1), torch.cuda.FloatTensor)
        torch.set_default_tensor_type(torch.DoubleTensor)
        assert torch.zeros(1).dtype is torch.float64
        from torch.autograd.variable import Variable
        from torch.nn.common_types import _size_2_t
        from torch.nn.modules.utils import _pair, consume_prefix_in_state_dict_if_present as strip
        from torch.nn.parallel.data_parallel import DataParallel
        from torch.nn.utils.weight_norm import weight_norm
        from torch.utils.data._utils.collate import default_collate
        assert weight_norm is torch.nn.utils.weight_norm and callable(torch.nn.parallel.data_parallel)
        strip(state := DataParallel(torch.nn.Linear(1, 1)).state_dict(), "module.")
        assert (_pair(3), _pair([1, 2]), list(state)) == ((3, 3), (1, 2), ["weight", "bias"])
        assert pickle.loads(pickle.dumps(torch.nn.Linear(2, 1))).weight.shape == (1, 2)
        subprocess.run([sys.executable, "-c", "import torch; print(torch.__name__)"], check=True)
    """
    assert pydl.tasks.run(script(code)) == 0
    assert capfd.readouterr() == ("pydl\n", "")


def test_it_is_run_as_python_would_run_it(capfd):
    code = "import os, sys; print(__name__, sys.argv[1:], os.path.basename(sys.path[0])); sys.exit(3)"
    arguments = ["--", "--help", "-m", "--version", "a b"]
    assert main(["run", script(code, "folder/-odd.py"), *arguments]) == 3
    assert capfd.readouterr().out == f"__main__ {arguments} folder\n"
    assert main(["run", "-m", script(code, "module.py")[:-3], "-x"]) == 3
    assert capfd.readouterr().out == f"__main__ ['-x'] {Path.cwd().name}\n"
    assert main(["run", script("import os; os.kill(os.getpid(), 15)")]) == 128 + signal.SIGTERM


def test_the_command_becomes_the_script_so_that_signals_reach_it():
    assert run_python("-m", "pydl", "run", script("import os; print(os.getppid())")).stdout == f"{os.getpid()}\n"


def test_spawned_processes_and_a_loaders_workers_get_pydl_too(capfd):
    code = """
        import torch, torch.multiprocessing as mp

        def fill(rank, shared):
            shared[rank] = rank + len(torch.__name__)

        if __name__ == "__main__":
            mp.spawn(fill, (shared := torch.zeros(2).share_memory_(),), nprocs=2)
            loader = torch.utils.data.DataLoader(shared, 2, num_workers=1, multiprocessing_context="spawn")
            print(*(batch.tolist() for batch in loader))
    """
    assert pydl.tasks.run(script(code)) == 0
    assert capfd.readouterr() == ("[4.0, 5.0]\n", "")


@pytest.mark.parametrize(
    ("code", "missing"),
    [
        ("import torch.fx", "`torch.fx`."),
        ("from torch.nn import Absent", "`torch.nn.Absent`."),
        ("import torch; torch.zeros(1).absent()", "`Tensor.absent`."),
        ("import torch; torch.jit.script(torch.nn.ReLU()).save('model.pt')", "with no `save`."),
        ("import torch; type('Mine', (torch.nn.Module,), {})().mistyped", None),
    ],
)
def test_a_missing_name_is_explained_after_the_traceback(capfd, code, missing):
    assert pydl.tasks.run(script(code)) == 1
    last = capfd.readouterr().err.splitlines()[-1]
    assert last.startswith("pydl: `torch` here is pydl") == (missing is not None)
    assert last.endswith(missing or "'mistyped'")


@pytest.mark.parametrize(("words", "message"), [([], "name a script"), (["absent.py"], "absent.py: cannot read")])
def test_mistakes(capsys, words, message):
    assert main(["run", *words]) == 2
    assert message in capsys.readouterr().err


def test_importing_pydl_loads_none_of_this_and_leaves_torch_alone():
    loaded = output_of("import sys, pydl; print(*sys.modules)").split()
    heavy = "amp distributed distributions jit multiprocessing nn.parallel testing _torch"
    assert not {"torch", "multiprocessing", "zipfile", *(f"pydl.{name}" for name in heavy.split())} & set(loaded)
    assert sys.modules.get("torch") is not pydl
