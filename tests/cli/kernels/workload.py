"""A program that loads rocBLAS and rocRAND as Python does, with RTLD_LOCAL. It makes the calls that its arguments name,
and prints for each a digest of the result, or the error."""

import array
import ctypes
import hashlib
import sys
from ctypes import byref, c_double, c_float, c_size_t, c_void_p

SIDE = 32
COUNT = SIDE * SIDE
PLAIN, TRANSPOSED = 111, 112
TO_DEVICE, TO_HOST = 1, 2
GENERATORS = {"xorwow": 401, "philox": 404, "sobol": 501}

hip = ctypes.CDLL("libamdhip64.so.6")


def check(status):
    if status:
        raise RuntimeError(status)


def upload(kind):
    values = array.array(kind, [number % 7 - 3 for number in range(COUNT)]).tobytes()
    memory = c_void_p()
    check(hip.hipMalloc(byref(memory), c_size_t(len(values))))
    check(hip.hipMemcpy(memory, values, c_size_t(len(values)), TO_DEVICE))
    return memory


def blas(name, output, kind):
    library = ctypes.CDLL("librocblas.so.4")
    handle = c_void_p()
    check(library.rocblas_create_handle(byref(handle)))
    factor = byref((c_double if kind == "d" else c_float)(2))
    function = getattr(library, "rocblas_" + name.removesuffix("-transposed"))
    if "gemm" in name:
        form = TRANSPOSED if name.endswith("-transposed") else PLAIN
        inputs = (upload(kind), SIDE, upload(kind), SIDE)
        check(function(handle, form, PLAIN, SIDE, SIDE, SIDE, factor, *inputs, factor, output, SIDE))
    elif "axpy" in name:
        check(function(handle, COUNT, factor, upload(kind), 1, output, 1))
    else:
        check(function(handle, COUNT, factor, output, 1))


def random(name, output):
    library = ctypes.CDLL("librocrand.so.1")
    generator = c_void_p()
    check(library.rocrand_create_generator(byref(generator), GENERATORS[name]))
    check(library.rocrand_generate(generator, output, c_size_t(COUNT)))


def call(name):
    kind = "d" if name.startswith("d") else "f"
    output = upload(kind)
    if name in GENERATORS:
        random(name, output)
    else:
        blas(name, output, kind)
    result = ctypes.create_string_buffer(COUNT * array.array(kind).itemsize)
    check(hip.hipMemcpy(result, output, c_size_t(len(result)), TO_HOST))
    return hashlib.sha256(result.raw).hexdigest()[:16]


for name in sys.argv[1:]:
    try:
        print(name, "gives", call(name), flush=True)
    except RuntimeError as error:
        sys.exit(f"{name} fails with status {error}")
