from typing import final

@final
class dtype:
    @property
    def is_floating_point(self) -> bool: ...
    @property
    def itemsize(self) -> int: ...

float16: dtype
bfloat16: dtype
float32: dtype
float64: dtype
int8: dtype
int16: dtype
int32: dtype
int64: dtype
uint8: dtype
bool_: dtype

def promote_types(type1: dtype, type2: dtype) -> dtype: ...
def get_default_dtype() -> dtype: ...
def set_default_dtype(d: dtype) -> None: ...
