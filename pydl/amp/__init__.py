"""Mixed precision. Tensors stay float32, and so for now does every product."""

from pydl.amp.autocast_mode import autocast, custom_bwd, custom_fwd, is_autocast_available
from pydl.amp.grad_scaler import GradScaler

__all__ = ["GradScaler", "autocast", "custom_bwd", "custom_fwd", "is_autocast_available"]
