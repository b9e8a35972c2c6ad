"""A linear model as an ONNX graph, in ONNX's own text syntax. docs/file-formats.md has the formulas.

A loop takes one text at a time, and reads the weights of its terms alone. So its memory does not grow with the batch.
"""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pydl._extras import import_extra
from pydl._version import __version__
from pydl.onnx._program import ONNXProgram
from pydl.tasks._text.linear.model import LinearModel

Arrays = dict[str, NDArray[Any]]

MODEL = """
<ir_version: 8, opset_import: ["" : 18]>
LinearModel (int64[terms, 3] terms, int64[batch] lengths) => (float[batch, {labels}] log_probs) {{
    text_stops = CumSum(lengths, zero)
    text_starts = Sub(text_stops, lengths)
    batch = Size(lengths)
    answers = Loop(batch, true) <
        body = one_text (int64 text, bool goes_on) => (bool still_goes_on, float[{labels}] answer) {{
            still_goes_on = Identity(goes_on)
            {steps}
        }}
    >
    log_probs = Reshape(answers, shape_of_answers)
}}
"""

# Leaves `ids` and `x`, for the distinct terms whose values are above the floor.
TFIDF = """
    this = Unsqueeze(text, first)
    text_start = Gather(text_starts, this)
    text_stop = Gather(text_stops, this)
    rows = Slice(terms, text_start, text_stop)
    row_ids = Gather<axis = 1>(rows, zero)
    row_kinds = Gather<axis = 1>(rows, one)
    row_positions = Gather<axis = 1>(rows, two)
    tripled_ids = Mul(row_ids, three)
    keys = Add(tripled_ids, row_kinds)
    distinct_keys, first_rows, key_places, counts = Unique<sorted = 0>(keys)
    all_ids = Gather(row_ids, first_rows)
    kinds = Gather(row_kinds, first_rows)
    positions = Gather(row_positions, first_rows)

    real_counts = Cast<to = 1>(counts)
    log_counts = Log(real_counts)
    repeats = Mul(log_counts, repeat_weight)
    frequencies = Add(repeats, real_one)
    real_positions = Cast<to = 1>(positions)
    distances = Add(real_positions, real_eight)
    bonuses = Div(emphasis, distances)
    emphases = Add(bonuses, real_one)
    rarities = Gather(idf, all_ids)
    plain_values = Mul(frequencies, rarities)
    values = Mul(plain_values, emphases)

    squares = Mul(values, values)
    kind_squares = ScatterElements<reduction = "add">(tiny_for_kinds, kinds, squares)
    kind_lengths = Sqrt(kind_squares)
    kind_factors = Div(kind_norms, kind_lengths)
    factors = Gather(kind_factors, kinds)
    balanced = Mul(values, factors)
    norm = ReduceL2(balanced)
    unit = Div(balanced, norm)

    size = Size(unit)
    real_size = Cast<to = 1>(size)
    root = Sqrt(real_size)
    least = Div(floor, root)
    is_kept = Greater(unit, least)
    ids = Compress<axis = 0>(all_ids, is_kept)
    x = Compress<axis = 0>(unit, is_kept)
    next_ids = Add(ids, one)
"""

# Leaves `T_gates`: sigmoid(sharpness (w.x + b)) for each node. `T_owners` says which term each weight belongs to.
GATES = """
    T_short_starts = Gather(T_bounds, ids)
    T_short_stops = Gather(T_bounds, next_ids)
    T_starts = Cast<to = 7>(T_short_starts)
    T_stops = Cast<to = 7>(T_short_stops)
    T_sizes = Sub(T_stops, T_starts)
    T_ends = CumSum(T_sizes, zero)
    T_padded_ends = Concat<axis = 0>(first, T_ends)
    T_total = Gather(T_padded_ends, last)
    T_room = Add(T_total, one)
    T_blanks = Expand(zero, T_room)
    T_terms = Shape(T_ends)
    T_ones = Expand(one, T_terms)
    T_padded_marks = ScatterElements<reduction = "add">(T_blanks, T_ends, T_ones)
    T_marks = Slice(T_padded_marks, first, T_total)
    T_owners = CumSum(T_marks, zero)
    T_jumps = Sub(T_stops, T_ends)
    T_offsets = GatherElements(T_jumps, T_owners)
    T_count = Squeeze(T_total)
    T_steps = Range(zero, T_count, one)
    T_places = Add(T_steps, T_offsets)

    T_short_nodes = GatherElements(T_nodes, T_places)
    T_own_nodes = Cast<to = 6>(T_short_nodes)
    T_own_codes = GatherElements(T_codes, T_places)
    T_q = Cast<to = 1>(T_own_codes)
    T_magnitudes = Abs(T_q)
    T_weights = Mul(T_q, T_magnitudes)
    T_x = GatherElements(x, T_owners)
    T_products = Mul(T_weights, T_x)
    T_node_count = Shape(T_scales)
    T_zeros = ConstantOfShape(T_node_count)
    T_sums = ScatterElements<reduction = "add">(T_zeros, T_own_nodes, T_products)
    T_scaled = Mul(T_sums, T_scales)
    T_margins = Add(T_scaled, T_biases)
    T_exact_margins = Cast<to = 11>(T_margins)
    T_exponents = Mul(T_exact_margins, minus_sharpness)
    T_odds = Exp(T_exponents)
    T_divisors = Add(T_odds, exact_one)
    T_gates = Reciprocal(T_divisors)
"""

TOP_LEVEL = "L_chances = Slice(T_gates, L_start, L_stop)"

# A parent outside the beam has the chance 0. TopK takes the lower index among equals, as pydl does.
LOWER_LEVEL = """
    L_best, L_followed = TopK(ABOVE_chances, L_beam)
    L_parent_count = Shape(ABOVE_chances)
    L_zeros = Expand(exact_zero, L_parent_count)
    L_in_beam = ScatterElements(L_zeros, L_followed, L_best)
    L_inherited = GatherElements(L_in_beam, L_parents)
    L_gates = Slice(T_gates, L_start, L_stop)
    L_chances = Mul(L_inherited, L_gates)
"""

LEAVES = "T_chances = GatherElements(L_chances, T_leaves)"

LOGITS = """
    summed_chances = Sum({chances})
    mean_chances = Div(summed_chances, tree_count)
    chances = Clip(mean_chances, least_chance, most_chance)
    against = Sub(exact_one, chances)
    odds = Div(chances, against)
    exact_logits = Log(odds)
    logits = Cast<to = 1>(exact_logits)
    scores = Mul(logits, slope)
"""

# The rivals share all the probability. The others get a finite logarithm, whose exponential is 0.
SOFTMAX = """
    rivals, rival_labels = TopK(scores, rival_count)
    rival_answers = LogSoftmax(rivals)
    label_count = Shape(scores)
    no_chances = Expand(no_chance, label_count)
    answer = ScatterElements(no_chances, rival_labels, rival_answers)
"""

SIGMOID = """
    best = ReduceMax(logits)
    rivalry = Mul(best, rival)
    offset = Add(rivalry, shift)
    calibrated = Add(scores, offset)
    negated = Neg(calibrated)
    losses = Softplus(negated)
    answer = Neg(losses)
"""


def _typed(dtype: type[np.generic], **values: Any) -> Arrays:
    return {name: np.asarray(value, dtype) for name, value in values.items()}


def _shortest(numbers: NDArray[Any]) -> NDArray[Any]:
    return numbers.astype(np.min_scalar_type(int(numbers.max(initial=0))))


def _tree(name: str, tree: Arrays, beam: int) -> tuple[str, Arrays]:
    """The steps that leave `<name>_chances`, by label, and their constants."""
    # A runtime may refuse to gather from an empty table, so there is one more weight than the bounds reach.
    packed = np.append(tree["weights"], np.uint32(0))
    arrays = {"T_nodes": _shortest(packed >> 8), "T_codes": packed.astype(np.uint8).view(np.int8)}
    arrays |= {"T_bounds": _shortest(tree["bounds"]), "T_scales": tree["scales"], "T_biases": tree["biases"]}
    arrays |= _typed(np.int32, T_leaves=np.argsort(tree["labels"]))
    steps, start = GATES, 0
    for depth, (above, size) in enumerate(pairwise([1, *tree["levels"].tolist()])):
        level, constants = f"T_level{depth}_", _typed(np.int64, L_start=[start], L_stop=[start := start + size])
        if depth:
            parents = np.repeat(np.arange(above), np.diff(np.arange(above + 1) * size // above))
            constants |= _typed(np.int64, L_beam=[min(beam, above)]) | _typed(np.int32, L_parents=parents)
        text = (LOWER_LEVEL if depth else TOP_LEVEL) + (f"\n{LEAVES}" if start == len(tree["scales"]) else "")
        steps += "\n" + text.replace("L_", level).replace("ABOVE_", f"T_level{depth - 1}_")
        arrays |= {key.replace("L_", level): array for key, array in constants.items()}
    return steps.replace("T_", f"{name}_"), {key.replace("T_", f"{name}_"): array for key, array in arrays.items()}


def linear_program(model: LinearModel) -> ONNXProgram:
    """From `terms` (terms, 3) and `lengths` (batch,) to `log_probs` (batch, labels), as docs/onnx.md describes."""
    parser, contents = import_extra("onnx.parser", "onnx", "export"), model.contents()
    terms, search, calibration = contents["terms"], contents["search"], contents["calibration"]
    names = [f"tree{number}" for number in range(len(contents["trees"]))]
    arrays = {"true": np.array(True), "idf": contents["idf"]}
    arrays |= _typed(np.int64, zero=0, one=1, two=2, three=3, first=[0], last=[-1])
    arrays |= _typed(np.int64, shape_of_answers=[-1, model.label_count])
    arrays |= _typed(np.float32, real_one=1, real_eight=8, tiny_for_kinds=[1e-30] * 3, slope=calibration["slope"])
    arrays |= _typed(np.float32, kind_norms=[1, terms["word_run_norm"], terms["character_run_norm"]])
    arrays |= _typed(np.float32, **{key: terms[key] for key in ("emphasis", "floor", "repeat_weight")})
    arrays |= _typed(np.float64, exact_one=1, minus_sharpness=-search["sharpness"], tree_count=len(names))
    arrays |= _typed(np.float64, least_chance=1e-300, most_chance=1 - 1e-15)
    steps = [TFIDF]
    for name, tree in zip(names, contents["trees"], strict=True):
        text, constants = _tree(name, tree, search["beam"])
        steps.append(text)
        arrays |= constants | (_typed(np.float64, exact_zero=0) if len(tree["levels"]) > 1 else {})
    steps.append(LOGITS.format(chances=", ".join(f"{name}_chances" for name in names)))
    if calibration["is_exclusive"]:
        steps.append(SOFTMAX)
        arrays |= _typed(np.int64, rival_count=[model.fewest_candidates]) | _typed(np.float32, no_chance=-1e4)
    else:
        steps.append(SIGMOID)
        arrays |= _typed(np.float32, rival=calibration["rival"], shift=calibration["shift"])
    skeleton = parser.parse_model(MODEL.format(labels=model.label_count, steps="\n".join(steps)))
    skeleton.producer_name, skeleton.producer_version = "pydl", __version__
    return ONNXProgram(skeleton, arrays)
