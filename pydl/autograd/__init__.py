"""Computing gradients, switching them off, checking them, and writing one's own."""

from pydl._trace.anomaly import detect_anomaly, set_detect_anomaly
from pydl.autograd import function, functional
from pydl.autograd._gradcheck import gradcheck, gradgradcheck
from pydl.autograd._gradients import Variable, backward, grad
from pydl.autograd._modes import enable_grad, inference_mode, no_grad, set_grad_enabled
from pydl.autograd.function import Function

__all__ = [
    "Function",
    "Variable",
    "backward",
    "detect_anomaly",
    "enable_grad",
    "function",
    "functional",
    "grad",
    "gradcheck",
    "gradgradcheck",
    "inference_mode",
    "no_grad",
    "set_detect_anomaly",
    "set_grad_enabled",
]
