"""Pretrained models against ONNX Runtime, PyTorch, CTranslate2 and llama.cpp. docs/pretrained.md has the method.

SENTENCES has a label, a space and a sentence on each line, as SST-2 does.
"""

import argparse
import json
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

import pydl
from pydl.io._examples.reader import Examples
from pydl.io._streams import open_bytes
from pydl.tasks._pretrained.fine_tuning import FineTuningRun, base_of
from pydl.tasks._pretrained.tokenizer import Tokenizer
from pydl.tasks._text.network import NetworkOptions
from pydl.tasks._text.train import _read_sets

MINILM, ONNX_MINILM = "sentence-transformers/all-MiniLM-L6-v2", "Xenova/all-MiniLM-L6-v2"
DECODERS = {"distilgpt2": "distilbert/distilgpt2", "smollm2": "HuggingFaceTB/SmolLM2-135M"}
PROMPT, NEW_TOKENS, BATCH = "The history of the town", 48, 32

Timer = Callable[[], float]


def timed(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def compare(title: str, timers: dict[str, Timer], count: int, rounds: int) -> dict[str, float]:
    """Milliseconds for each of `count` items: the median of rounds in which all take turns. The first is pydl."""
    times = np.array([[timer() for timer in timers.values()] for _ in range(rounds + 1)])[1:]
    results = dict(zip(timers, np.median(times, 0) * 1000 / count, strict=True))
    print(title)
    for name, each in results.items():
        print(f"  {name:36} {each:8.2f} ms {each / next(iter(results.values())):6.2f}x", flush=True)
    return results


def read_sentences(path: str) -> list[tuple[str, int]]:
    with open_bytes(path) as stream:
        return [(line[2:], int(line[0])) for line in stream.read().decode().splitlines()]


def onnx_embedder(file: str, threads: int) -> Callable[[list[str]], Any]:
    import onnxruntime
    from huggingface_hub import hf_hub_download

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(file, options)
    encode = Tokenizer(Path(hf_hub_download(MINILM, "tokenizer.json")).read_text(), 256).encode

    def embed(texts: list[str]) -> Any:
        rows = [encode(text) for text in texts]
        order, vectors = np.argsort([len(row) for row in rows]), np.empty((len(rows), 384), np.float32)
        for start in range(0, len(rows), BATCH):
            chosen = order[start : start + BATCH]
            ids = np.array([rows[i] + [0] * (len(rows[chosen[-1]]) - len(rows[i])) for i in chosen])
            feed = {"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": 0 * ids}
            sums = (np.sign(ids)[:, None].astype(np.float32) @ session.run(None, feed)[0])[:, 0]
            vectors[chosen] = sums / np.linalg.norm(sums, axis=1, keepdims=True)
        return vectors

    return embed


def embedding(options: argparse.Namespace, folder: Path) -> None:
    from huggingface_hub import hf_hub_download

    texts = [text for text, _ in read_sentences(options.sentences)[:512]]
    embedders = {
        "pydl int8": pydl.tasks.load(f"hf:{MINILM}", quantize=True).embed,
        "ONNX Runtime int8": onnx_embedder(hf_hub_download(ONNX_MINILM, "onnx/model_quantized.onnx"), options.threads),
        "pydl float32": pydl.tasks.load(f"hf:{MINILM}").embed,
        "ONNX Runtime float32": onnx_embedder(hf_hub_download(ONNX_MINILM, "onnx/model.onnx"), options.threads),
    }
    singly = {name: partial(timed, lambda f=f: [f([text]) for text in texts[:100]]) for name, f in embedders.items()}
    compare("A sentence, singly", singly, 100, options.rounds)
    batched = {name: partial(timed, partial(embed, texts)) for name, embed in embedders.items()}
    compare("A sentence, in length-sorted batches", batched, len(texts), options.rounds)
    exact = embedders["ONNX Runtime float32"](texts[:256])
    for name, embed in embedders.items():
        cosines = (embed(texts[:256]) * exact).sum(1)
        print(f"  {name:34} cosine with float32: mean {cosines.mean():.5f}, least {cosines.min():.5f}")


def torch_writer(name: str, folder: Path, threads: int) -> Timer:
    import torch
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()
    for path, module in list(model.named_modules()):
        if isinstance(module, transformers.pytorch_utils.Conv1D):  # A Linear in all but name, which would stay float32.
            linear = torch.nn.Linear(*module.weight.shape)
            linear.load_state_dict({"weight": module.weight.T, "bias": module.bias})
            model.set_submodule(path, linear)
    model = torch.ao.quantization.quantize_dynamic(model, {torch.nn.Linear}, inplace=True)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)

    @torch.inference_mode()
    def write() -> None:
        tokens, cache = tokenizer(PROMPT, return_tensors="pt").input_ids, None
        for _ in range(NEW_TOKENS):
            result = model(tokens, past_key_values=cache, use_cache=True, logits_to_keep=1)
            tokens, cache = result.logits.argmax(2), result.past_key_values

    return partial(timed, write)


def ctranslate2_writer(name: str, folder: Path, threads: int) -> Timer:
    import ctranslate2
    import transformers

    ctranslate2.converters.TransformersConverter(name).convert(str(folder / "ct2"), quantization="int8")
    generator = ctranslate2.Generator(str(folder / "ct2"), compute_type="int8", intra_threads=threads)
    tokenize = transformers.AutoTokenizer.from_pretrained(name).tokenize
    settings = {"max_length": NEW_TOKENS, "min_length": NEW_TOKENS, "include_prompt_in_result": False}
    return partial(timed, lambda: generator.generate_batch([tokenize(PROMPT)], **settings))


def write_gguf(name: str, path: Path) -> None:
    """For timing alone: it has no tokenizer, and the rows of queries and keys are not in llama.cpp's order."""
    import gguf

    model = pydl.tasks.load(f"hf:{name}").model
    shape, weights = model.architecture, {key: value.numpy() for key, value in model.state_dict().items()}
    writer = gguf.GGUFWriter(path, shape.family)
    sizes = {"context_length": shape.context, "embedding_length": shape.width, "block_count": shape.layers}
    sizes |= {"feed_forward_length": shape.inner_width, "vocab_size": shape.vocabulary}
    sizes |= {"head_count": shape.heads, "head_count_kv": shape.key_heads}
    for key, size in sizes.items():
        getattr(writer, f"add_{key}")(size)
    (writer.add_layer_norm_rms_eps if shape.family == "llama" else writer.add_layer_norm_eps)(shape.eps)
    writer.add_tokenizer_model("none")
    names = {"embedding": "token_embd", "norm": "output_norm", "qkv": "attn_qkv", "mix": "attn_output"}
    names |= {"attention_norm": "attn_norm", "inner_norm": "ffn_norm", "up": "ffn_up", "down": "ffn_down"}
    if shape.family == "gpt2":
        writer.add_tensor("position_embd.weight", weights["positions"])
    for key, weight in weights.items():
        *block, layer, kind = ["", *key.replace("blocks", "blk").split(".")]
        parts = {names[layer]: weight} if layer in names else {}
        if shape.family == "llama" and layer == "qkv":
            cuts = shape.head_width * np.array([shape.heads, shape.heads + shape.key_heads])
            parts = dict(zip(["attn_q", "attn_k", "attn_v"], np.split(weight, cuts), strict=True))
        elif shape.family == "llama" and layer == "up":
            parts = dict(zip(["ffn_gate", "ffn_up"], np.split(weight, 2), strict=True))
        for part, values in parts.items():
            dtype = gguf.GGMLQuantizationType["Q8_0" if values.ndim == 2 else "F32"]
            writer.add_tensor(".".join([*block[1:], part, kind]), gguf.quantize(values, dtype), raw_dtype=dtype)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def llama_cpp_writer(name: str, folder: Path, threads: int) -> Timer:
    write_gguf(name, path := folder / "model.gguf")
    command = f"llama-bench -m {path} -p 0 -n {NEW_TOKENS} -r 1 -t {threads} -o json".split()
    return lambda: json.loads(subprocess.run(command, capture_output=True, check=True).stdout)[0]["avg_ns"] / 1e9


def generation(options: argparse.Namespace, folder: Path) -> None:
    name = DECODERS[options.task]
    exact, small = pydl.tasks.load(f"hf:{name}"), pydl.tasks.load(f"hf:{name}", quantize=True)
    exact._ends = small._ends = frozenset()  # So that all write equally many tokens.
    timers: dict[str, Timer] = {
        key: partial(timed, partial(model.generate, PROMPT, words=NEW_TOKENS, temperature=0))
        for key, model in {"pydl int8": small, "pydl float32": exact}.items()
    }
    for peer, is_installed, build in [
        ("PyTorch int8", find_spec("transformers"), torch_writer),
        ("CTranslate2 int8", find_spec("ctranslate2"), ctranslate2_writer),
        ("llama.cpp Q8_0", find_spec("gguf") and shutil.which("llama-bench"), llama_cpp_writer),
    ]:
        if is_installed:
            timers[peer] = build(name, folder, options.threads)
        else:
            print(f"{peer} is not installed.")
    milliseconds = compare("A token", timers, NEW_TOKENS, options.rounds)["pydl int8"]
    size = sum(each.weight.numel() for each in exact.model.modules() if isinstance(each, pydl.nn.Linear))
    block = pydl.ones(1 << 27)
    bandwidth = 4 * len(block) / median(timed(block.sum) for _ in range(5)) / 1e9
    print(f"  weights are read at {size / milliseconds / 1e6:.1f} GB/s, and a sum of 512 MiB at {bandwidth:.1f} GB/s")
    lines = [text for text, _ in read_sentences(options.sentences)[:80]]
    for key, model in {"float32": exact, "int8": small}.items():
        print(f"  {key}: {model.evaluate(lines)}")


def fine_tuning(options: argparse.Namespace, folder: Path) -> None:
    """Both take the same batches, with Adam, dropout and clipping. pydl's steps are those of `pydl train text`."""
    import torch
    import transformers

    examples = read_sentences(options.sentences)
    shuffled = [examples[row] for row in np.random.default_rng(0).permutation(len(examples))]
    batches = [shuffled[start : start + BATCH] for start in range(0, options.steps * BATCH, BATCH)]
    base = base_of(f"hf:{MINILM}", None)
    source = Examples([(text, str(label)) for text, label in shuffled], None, True, set(), pydl.io.TextLayout())
    settings = NetworkOptions("pretrained", "full", None, None, None, None, None, BATCH, None, 0, "cpu")
    sets = _read_sets(source, None, base.pieces.tokenised, [])
    config = {"max_epochs": options.rounds + 2, "patience": None, "progress": False}

    def encoded(batch: list[tuple[str, int]]) -> tuple[Any, ...]:
        tokens = base.pieces.cut(text for text, _ in batch).words
        return np.array([[label] for _, label in batch]), tokens.lengths, tokens.joined()

    def pydl_timer(precision: str) -> Timer:
        run = FineTuningRun(sets, settings, None, base_of(f"hf:{MINILM}", None))
        classifier = run._classifier(run._new_network(), base.pieces)
        trainer = run._trainer(classifier, pydl.TrainerConfig(config, precision=precision), 1e-4)
        return partial(timed, partial(next, trainer.train([*map(encoded, batches)])))

    tokenizer = transformers.AutoTokenizer.from_pretrained(MINILM)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(MINILM).train()
    optimizer = torch.optim.Adam(model.parameters(), 1e-4, fused=True)

    def padded(batch: list[tuple[str, int]]) -> dict[str, Any]:
        texts, labels = zip(*batch, strict=True)
        return {**tokenizer(list(texts), padding=True, return_tensors="pt"), "labels": torch.tensor(labels)}

    def torch_steps(chosen: list[dict[str, Any]], is_narrow: bool) -> None:
        for batch in chosen:
            optimizer.zero_grad()
            with torch.autocast("cpu", torch.bfloat16, enabled=is_narrow):
                loss = model(**batch).loss
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()

    ordered = sorted(examples, key=lambda example: len(base.pieces.tokenizer.encode(example[0])))
    middles = (np.arange(options.steps) + 0.5) * len(ordered) // options.steps
    grouped = [ordered[int(middle) - BATCH // 2 :][:BATCH] for middle in middles]
    timers = {f"pydl {precision}": pydl_timer(precision) for precision in ("bf16", "fp32")}
    for name, chosen in {"": batches, ", grouped by length": grouped}.items():
        for precision, is_narrow in {"autocast": True, "fp32": False}.items():
            timers[f"PyTorch {precision}{name}"] = partial(
                timed, partial(torch_steps, [*map(padded, chosen)], is_narrow)
            )
    compare(f"A step of {BATCH} sentences", timers, options.steps, options.rounds)


def accuracy(options: argparse.Namespace, folder: Path) -> None:
    """Two epochs on 1,000 of the sentences, with one recipe and in bfloat16, tested on 1,000 others."""
    import torch
    import transformers

    examples, rng = read_sentences(options.sentences), np.random.default_rng(0)
    shuffled = [examples[row] for row in rng.permutation(len(examples))]
    train, test = ([(text, str(label)) for text, label in part] for part in (shuffled[:1000], shuffled[1000:2000]))
    settings = {"pretrained": f"hf:{MINILM}", "epochs": 2, "batch_size": BATCH, "precision": "bf16"}
    classifier = pydl.tasks.train_text(train, folder, valid=train[:BATCH], progress=False, **settings)
    print(f"pydl: {classifier.evaluate(test)['accuracy']:.3f}", flush=True)
    torch.manual_seed(0)
    tokenizer, encoder = (
        transformers.AutoTokenizer.from_pretrained(MINILM),
        transformers.AutoModel.from_pretrained(MINILM),
    )
    head = torch.nn.Sequential(torch.nn.Dropout(0.1), torch.nn.Linear(384, 2))
    model, steps = torch.nn.ModuleList([encoder, head]).train(), 2 * -(-len(train) // BATCH)
    optimizer = torch.optim.Adam([{"params": encoder.parameters()}, {"params": head.parameters(), "lr": 1e-3}], 1e-4)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, steps // 10, steps)

    def batches(pairs: list[tuple[str, str]]) -> Iterator[tuple[Any, Any]]:
        for start in range(0, len(pairs), BATCH):
            texts, labels = zip(*pairs[start : start + BATCH], strict=True)
            batch = tokenizer(list(texts), padding=True, return_tensors="pt")
            shares = batch.attention_mask / batch.attention_mask.sum(1, keepdim=True)
            with torch.autocast("cpu", torch.bfloat16, enabled=model.training):
                logits = head((shares[:, None] @ encoder(**batch)[0])[:, 0])
            yield logits.float(), torch.tensor([*map(int, labels)])

    for _ in range(2):
        for logits, labels in batches([train[row] for row in rng.permutation(len(train))]):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(logits, labels).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            schedule.step()
    model.eval().requires_grad_(False)
    test.sort(key=lambda pair: len(pair[0]))
    print(f"PyTorch: {sum(int((z.argmax(1) == labels).sum()) for z, labels in batches(test)) / len(test):.3f}")


def main() -> None:
    tasks = {"embed": embedding, **dict.fromkeys(DECODERS, generation), "steps": fine_tuning, "accuracy": accuracy}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=tasks)
    parser.add_argument("sentences", metavar="SENTENCES")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=16, help="of fine-tuning, in a round")
    options = parser.parse_args()
    pydl.set_num_threads(options.threads)
    if options.task != "embed" and find_spec("torch"):
        import torch

        torch.set_num_threads(options.threads)
    with tempfile.TemporaryDirectory() as folder:
        tasks[options.task](options, Path(folder))


if __name__ == "__main__":
    main()
