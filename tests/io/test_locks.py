import errno
import fcntl
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from pydl.errors import FileAccessError
from pydl.io._locks import locked

PREAMBLE = "import os, sys\nfrom pathlib import Path\nfrom pydl.io._locks import locked\nfolder = Path(sys.argv[1])\n"


def start(code, folder):
    command = [sys.executable, "-c", PREAMBLE + code, str(folder)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def is_busy(folder, **options):
    try:
        with locked(folder, "taken", **options):
            return False
    except FileAccessError as error:
        return str(error) == "taken"


def test_a_lock_excludes_its_own_process_and_leaves_no_file(tmp_path):
    folder = tmp_path / "new" / "run"
    with locked(folder, "taken"):
        assert [is_busy(folder), is_busy(folder), is_busy(folder, name=".other")] == [True, True, False]
    assert (is_busy(folder), os.listdir(folder)) == (False, [])


def test_copying_the_folder_keeps_the_lock_and_does_not_copy_it(tmp_path):
    with locked(tmp_path / "run", "taken"):
        shutil.copytree(tmp_path / "run", tmp_path / "copy")
        assert (
            "FileAccessError: taken" in start("with locked(folder, 'taken'): pass", tmp_path / "run").communicate()[0]
        )
        assert not is_busy(tmp_path / "copy")


def test_the_lock_dies_with_its_process_though_a_fork_lives_on(tmp_path):
    code = "with locked(folder, ''):\n if not os.fork():\n  print('ready', flush=True)\n sys.stdin.read()\n print('on')"
    with start(code, tmp_path) as process:
        assert (process.stdout.readline(), is_busy(tmp_path)) == ("ready\n", True)
        process.kill()
        process.wait()
        assert not is_busy(tmp_path)
        process.stdin.close()
        assert process.stdout.read() == "on\n"


def test_a_fork_that_leaves_the_block_does_not_unlock(tmp_path):
    code = "with locked(folder, ''):\n os.fork() or sys.exit()\n os.wait()\n print('ready', flush=True)\n input()"
    with start(code, tmp_path) as process:
        assert (process.stdout.readline(), is_busy(tmp_path)) == ("ready\n", True)


def test_threads_never_hold_it_together(tmp_path):
    def count_entries(_):
        entries = 0
        for _ in range(300):
            with suppress(FileAccessError), locked(tmp_path, "taken"):
                (tmp_path / "inside").mkdir()  # Fails if another thread is inside.
                (tmp_path / "inside").rmdir()
                entries += 1
        return entries

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(count_entries, range(4))) > 0


def test_a_file_system_without_locks_gives_a_warning(tmp_path, monkeypatch, caplog):
    def refuse(*arguments):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", refuse)
    assert not is_busy(tmp_path)
    assert "cannot be locked (No locks available)" in caplog.text


def test_a_file_in_the_folders_place_is_named(tmp_path):
    (tmp_path / "run").touch()
    with pytest.raises(FileAccessError, match="run: cannot write it"), locked(tmp_path / "run", "taken"):
        pass
