from importlib.util import find_spec

# These files cannot be imported without the extra. The `onnx` environment has it.
collect_ignore_glob = [] if find_spec("onnxruntime") else ["test_*.py"]
