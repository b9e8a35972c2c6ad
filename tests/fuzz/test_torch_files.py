"""The reader of `torch.save` files. A damaged pickle is zipped again, to get past the checksums."""

import io
import pickle
import pickletools
import sys

import numpy as np
import pytest

import pydl
from fuzz.harness import EDGE_INTEGERS, fuzz, mutate_bytes
from support.torch_files import FOLDER, WAYS, members_of, zipped

FILES = {name: (FOLDER / name).read_bytes() for name in WAYS}
INSTRUCTIONS = (
    *(opcode.code.encode("latin-1") for opcode in pickletools.opcodes),
    *(b"cbuiltins\nprint\n", b"cbuiltins\nbytearray\n", b"cnumpy\nndarray\n", b"ctorch\nBoolStorage\n", b"\x85" * 200),
)
NUMBERS = [pickletools.optimize(pickle.dumps(number, 2))[2:-1] for number in EDGE_INTEGERS]
# What Python reports when a class is looked up for a pickle, or code is loaded or started.
RUNNING = {"pickle.find_class", "import", "exec", "compile", "os.system", "os.exec", "subprocess.Popen"}
LEAVES = (type(None), int, float, str, bytes, bytearray, np.generic, pydl.dtype, pydl.device)


def mutate_instructions(content, random):
    """Whole instructions are replaced, most by one of their own kind, so that the damage gets past the parser."""
    parsed = list(pickletools.genops(content))
    ends = [start for _, _, start in parsed[1:]] + [len(content)]
    parts = [content[start:end] for (_, _, start), end in zip(parsed, ends, strict=True)]
    for at in random.sample(range(len(parts)), random.choice((1, 1, 2))):
        name = parsed[at][0].name
        alike = [part for part, (opcode, _, _) in zip(parts, parsed, strict=True) if opcode.name == name]
        choices = NUMBERS if "INT" in name else alike
        parts[at] = random.choice(choices if random.random() < 0.8 else (*parts, *INSTRUCTIONS))
    return b"".join(parts)


def check_is_data(value):
    if isinstance(value, pydl.Tensor):
        value.detach()[..., None][:99].clone()  # Memory outside the storage would show under the sanitizers.
    elif isinstance(value, np.ndarray):
        assert value.dtype.kind in "biuf"
    elif isinstance(value, dict | list | tuple | set | frozenset):
        assert not getattr(value, "__dict__", None)
        for item in value.items() if isinstance(value, dict) else value:
            check_is_data(item)
    else:
        assert isinstance(value, LEAVES)


def loading(folder, damage):
    events = []
    for name in WAYS:  # The reader is imported on first use.
        pydl.load(FOLDER / name, mmap=True)
    for codec in ("cp437", "raw-unicode-escape"):  # So are these, by zipfile and pickletools.
        "".encode(codec)
    sys.addaudithook(lambda event, _: event in RUNNING and events.append(event))

    def attempt(random):
        content = damage(random)
        (folder / "file").write_bytes(content)
        events.clear()
        try:
            loaded = (
                pydl.load(folder / "file", mmap=random.random() < 0.5)
                if random.random() < 0.7
                else pydl.load(io.BytesIO(content))
            )
        finally:
            assert events == []
        check_is_data(loaded)

    return attempt


def whole_file(folder):
    return loading(folder, lambda random: mutate_bytes(random.choice(list(FILES.values())), random, INSTRUCTIONS))


def its_pickle(folder):
    archives = [members_of(content) for name, content in FILES.items() if name.startswith("zip")]

    def damage(random):
        members = random.choice(archives)
        if random.random() < 0.75:
            return zipped(members | {"data.pkl": mutate_instructions(members["data.pkl"], random)})
        name = random.choice(("data.pkl", random.choice(list(members))))
        return zipped(members | {name: mutate_bytes(members[name], random, INSTRUCTIONS)})

    return loading(folder, damage)


@pytest.mark.parametrize("target", [whole_file, its_pickle])
def test_damage_gives_plain_data_or_a_clear_error(target):
    assert fuzz(target, cases=300)["accepted"]
