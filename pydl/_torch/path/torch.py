"""What `import torch` finds under `pydl run`. It puts pydl in its own place."""

if __name__ == "torch":
    import os
    import sys

    # `python -m pydl` may have found a pydl that is not installed, in the current folder.
    _home = os.path.abspath(os.path.join(__file__, *[os.pardir] * 4))
    if _home not in sys.path:
        sys.path.append(_home)

    from pydl._torch.aliases import install

    install()
