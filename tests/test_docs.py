"""Each page's code runs, in order and in one folder, and its links lead somewhere.

A block in a language, or a command of a program, that has no check here fails. docs/contributing.md says where the
commands that are too heavy for this file are run.
"""

import configparser
import re
import shlex
import subprocess
from pathlib import Path

import pytest

import pydl
from interface.listing import public_modules
from pydl.cli._parser import build_parser
from support.manual import CHECKOUT, PAGES, blocks_in, commands_in, needs, run_pydl, write_samples
from support.processes import run_python

PROJECT = (CHECKOUT / "pyproject.toml").read_text(encoding="utf-8")
EXTRAS = re.findall(r"^(\w+) = ", PROJECT.partition("optional-dependencies]")[2].partition("\n[")[0], re.M)
MARKS = {
    "onnx.md": pytest.mark.onnx,
    "pretrained.md": pytest.mark.torch,  # This and the next download models.
    "fine-tuning.md": pytest.mark.torch,
    "workers.md": [pytest.mark.cluster, pytest.mark.filterwarnings("default")],
}
PARSE_ONLY = """
import argparse, os, runpy, sys
parse = argparse.ArgumentParser.parse_args
argparse.ArgumentParser.parse_args = lambda parser: sys.exit(parse(parser) and print("parsed"))
del sys.argv[0]
sys.path.insert(0, os.path.dirname(sys.argv[0]))
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def check_pydl(*arguments):
    if needs(arguments) or arguments == ("demo",):
        build_parser().parse_args(arguments)
    else:
        run_pydl(["pydl", *arguments])


def check_script(path, *arguments):
    """These need real data, PyTorch or a cluster, so here they go only as far as reading their arguments."""
    (script,) = CHECKOUT.glob(path if "/" in path else f"examples/*/{path}")
    if arguments:
        process = run_python("-c", PARSE_ONLY, script, *arguments)
        assert process.stdout == "parsed\n", process.stderr


def check_venv(*arguments):
    assert arguments == ("-m", "venv", ".venv")  # As in the Makefile.


def check_make(*arguments):
    dry_run = subprocess.run(["make", "--dry-run", *arguments], cwd=CHECKOUT, capture_output=True, text=True)
    assert dry_run.returncode == 0, dry_run.stderr
    for passed_on in [word.removeprefix("ARGS=") for word in arguments if word.startswith("ARGS=")]:
        check_script("benchmarks/run.py", *shlex.split(passed_on))


def check_pip(action, *arguments):
    assert action in ("install", "wheel")
    (checkout,) = [word for word in arguments if re.match(r"\.|pydl", word)]
    assert re.fullmatch(r"\.(\[.*\])?", checkout)
    assert set(re.findall(r"\w+", checkout)) <= set(EXTRAS)


def check_tox(*arguments):
    settings = configparser.ConfigParser(interpolation=None)
    settings.read(CHECKOUT / "tox.ini", encoding="utf-8")
    for name in arguments[arguments.index("-e") + 1].split(","):
        assert f"testenv:{name}" in settings or name in settings["tox"]["env_list"].split(", ")


def check_pytest(*arguments):
    for word in arguments:
        assert not word.startswith("tests") or (CHECKOUT / word).exists()
    for mark in re.findall(r"\w+", arguments[arguments.index("-m") + 1]) if "-m" in arguments else ():
        assert mark in ("and", "or", "not") or f'"{mark}: ' in PROJECT


PROGRAMS = {
    "pydl": check_pydl,
    "python": check_script,
    "python3": check_venv,
    "make": check_make,
    "pip": check_pip,
    "tox": check_tox,
    "pytest": check_pytest,
    ".ci/run": lambda: check_script(".ci/run"),
}


def check_shell(code):
    subprocess.run(["bash", "-n"], input=code, text=True, check=True)
    for program, *arguments in commands_in(code):
        program = program.removeprefix(".venv/bin/")
        if program in PROGRAMS or "#SBATCH" not in code:  # The rest of a Slurm job is Slurm's and Ray's.
            PROGRAMS[program](*arguments)


def check_python(code):
    if script := re.match(r"# (\w+\.py)\n", code):  # A command further down the page runs it.
        Path(script[1]).write_text(code, encoding="utf-8")
        return
    Path("train.py").write_text(code, encoding="utf-8")  # For tracebacks.
    exec(compile(code, "train.py", "exec"), {"__name__": "__main__"})


def check_cython(code):
    """It is quoted from the source, so it is built and tested with that."""
    assert any(code in path.read_text(encoding="utf-8") for path in CHECKOUT.glob("ext/**/*.pyx"))


def check_ray_job(code):
    check_shell(re.search(r"entrypoint: (.*)", code)[1])
    assert f'"ray>={re.search(r"rayVersion: .([0-9]+[.][0-9]+)", code)[1]},' in PROJECT


def check_text(code):
    assert not re.search(r"^(\$ |>>> |import |from \S+ import |(pip|make|tox|python|pydl) (?!is )\w)", code, re.M)


LANGUAGES = {
    "python": check_python,
    "sh": check_shell,
    "cython": check_cython,
    "yaml": check_ray_job,
    "text": check_text,
}


def words_in(output):
    """Without figures and their units, which vary."""
    return set(re.findall(r"\b[A-Za-z_][\w.]*", output)) - {"ns", "us", "ms", "s", "B", "KiB", "MiB"}


def check_page(text, capsys):
    assert set(re.findall(r"^# (\w+\.py)$", text, re.M)) <= set(re.findall(r"^pydl run (\S+)", text, re.M))
    for block in blocks_in(text):
        printed = capsys.readouterr()
        if block.language == "text" and block.is_adjacent:
            assert words_in(block.code) <= words_in(printed.out + printed.err)
        else:
            LANGUAGES[block.language](block.code)


@pytest.mark.parametrize(
    "page",
    [pytest.param(page, id=page.name, marks=MARKS.get(page.name, ())) for page in PAGES],
)
def test_code(page, tmp_path, monkeypatch, capsys):
    write_samples(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1")  # A page sends a request to its own server.
    threads = pydl.get_num_threads()
    try:
        check_page(PAGES[page], capsys)
    finally:
        pydl.set_num_threads(threads)


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("```python\nimport pydl\npydl.absent\n```", AttributeError),
        ("- In a list:\n\n  ~~~python\n  1 / 0\n  ~~~", ZeroDivisionError),
        ("```python\n# never_run.py\npass\n```", AssertionError),
        ("```python\n# wrong.py\n1 / 0\n```\n\n```sh\npydl run wrong.py\n```", AssertionError),
        ("```py\npass\n```", KeyError),
        ("```\npass\n```", KeyError),
        ("```python\npass", AssertionError),
        ("Indented:\n\n    pydl.absent\n", AssertionError),
        ("```python\nprint('this')\n```\n\n```text\nthat\n```", AssertionError),
        ("```text\n$ pydl absent\n```", AssertionError),
        ("```sh\nabsent\n```", KeyError),
        ("```sh\npydl eval absent absent.txt\n```", AssertionError),
        ("```sh\npydl train lm a.txt --out run --device cuda --absent\n```", SystemExit),
        ("```sh\nmake absent\n```", AssertionError),
        ("```sh\npip install '.[absent]'\n```", AssertionError),
        ("```sh\ntox run -e absent\n```", AssertionError),
        ("```sh\npython benchmarks/run.py --absent\n```", AssertionError),
        ("```cython\ndef absent(): pass\n```", AssertionError),
    ],
)
def test_a_wrong_block_cannot_escape(text, error, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(error):
        check_page(text, capsys)


def anchors_in(page):
    headings = re.findall(r"^#+ (.*)", PAGES[page], re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page]):
        target = (page.parent / path).resolve() if path else page
        assert target.exists()
        assert not anchor or anchor in anchors_in(target)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_files_that_a_page_names_exist(page):
    for path in re.findall(
        r"(?<![\w/.])(?:benchmarks|examples|ext|pydl|tests)/[\w/.-]*\w(?![\w/.-]*[<*{])", PAGES[page]
    ):
        assert (CHECKOUT / path).exists()


def test_the_readme_links_to_every_page():
    paths = [page.relative_to(CHECKOUT).as_posix() for page in list(PAGES)[1:]]
    assert [path for path in paths if path not in PAGES[CHECKOUT / "README.md"]] == []


def test_the_reference_lists_every_public_name():
    listed = set(re.findall(r"\w+", " ".join(re.findall(r"`(.*?)`", PAGES[CHECKOUT / "docs/api.md"]))))
    names = {name for module in public_modules() for name in module.__all__}
    methods = {name for name in vars(pydl.Tensor) if name[0] != "_" and name.removesuffix("_") not in listed}
    assert len(names) > 500
    assert sorted((names | methods) - listed) == []
