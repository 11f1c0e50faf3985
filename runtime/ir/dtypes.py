"""ONNX's numbers for the types that NumPy has."""

import numpy as np

DTYPES = {
    code: np.dtype(name)
    for code, name in enumerate("- f4 u1 i1 u2 i2 i4 i8 - ? f2 f8 u4 u8".split())  # noqa: SIM905
    if name != "-"
}
CODES = {dtype: code for code, dtype in DTYPES.items()}
FLOAT, FLOAT16 = CODES[np.dtype(np.float32)], CODES[np.dtype(np.float16)]
