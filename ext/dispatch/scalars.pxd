# `value` as a Python bool, int or float. A NumPy scalar, or an array or tensor of one element, gives that element.
cpdef object checked_number(str op, str name, object value)
# The same for what must be a whole number that fits int64.
cpdef object checked_integer(str op, str name, object value)
