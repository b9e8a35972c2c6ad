"""Mixed precision. Products round their operands; tensors and sums stay float32."""

from pydl.amp.autocast_mode import autocast, custom_bwd, custom_fwd, is_autocast_available
from pydl.amp.grad_scaler import GradScaler

__all__ = ["GradScaler", "autocast", "custom_bwd", "custom_fwd", "is_autocast_available"]
