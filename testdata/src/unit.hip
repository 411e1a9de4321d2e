// One unit of device code. -DKERNEL=name gives the kernel `name` and the function `launch_name`.
#include "hip_min.h"

#define JOIN(a, b) a##b
#define PASTE(a, b) JOIN(a, b)

template <typename T> __global__ void KERNEL(T *out, unsigned i) {
  __attribute__((shared)) T tile[64];
  tile[i % 64] = out[0];
  out[1] = tile[(i + 1) % 64];
}

extern "C" void PASTE(launch_, KERNEL)() { KERNEL<float><<<1, 1>>>(nullptr, 0); }
