from pydl._core.dispatch.op import Op

accumulate: Op
