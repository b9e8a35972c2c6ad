from types import SimpleNamespace

from cupy._array import imitates
from cupy._device import OutOfMemoryError, gpu
from cupy._kernels import free, launch_kernel

memory = SimpleNamespace(OutOfMemoryError=OutOfMemoryError)
driver = SimpleNamespace(launchKernel=launch_kernel)
runtime = SimpleNamespace(
    deviceSynchronize=imitates("cuda.runtime.deviceSynchronize")(gpu.wait),
    free=free,
    getDeviceCount=imitates("cuda.runtime.getDeviceCount")(lambda: 1),
    getDeviceProperties=imitates("cuda.runtime.getDeviceProperties")(lambda device: {"name": b"Emulated GPU"}),
)
get_current_stream = imitates("cuda.get_current_stream")(lambda: SimpleNamespace(ptr=0))
get_cublas_handle = imitates("cuda.get_cublas_handle")(lambda: 1)
