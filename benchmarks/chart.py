"""The speed-ups as a picture."""

from pathlib import Path

from steps import Comparison

PEER_NAMES = {"jax": "JAX, jitted", "onnxruntime": "ONNX Runtime"}
COLOURS = {"pydl": "#1f6fb2", "jax": "#e0a030", "onnxruntime": "#6a9a58"}


def draw_chart(rows: list[Comparison], path: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 0.42 * len(rows) + 0.9), layout="constrained")
    axes, rows = figure.subplots(), sorted(rows, key=lambda row: row.speed_up)
    bars = {"pydl": [(place + 0.19 * bool(row.peer), row.speed_up) for place, row in enumerate(rows)]}
    for place, row in enumerate(rows):
        if row.peer:
            bars.setdefault(row.peer, []).append((place - 0.19, row.speed_up / row.speed_up_over_peer))
    for library, points in bars.items():
        label = PEER_NAMES.get(library, library)
        drawn = axes.barh(*zip(*points, strict=True), 0.36, color=COLOURS[library], label=label)
        axes.bar_label(drawn, fmt="%.1f", padding=2, fontsize=8)
    axes.axvline(1, color="0.3", linewidth=0.8, linestyle="--", label="PyTorch", zorder=0)
    axes.set_yticks(range(len(rows)), [row.name for row in rows])
    axes.set_xlabel("Steps a second, as a multiple of PyTorch's")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", frameon=False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "pydl"}):
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)
