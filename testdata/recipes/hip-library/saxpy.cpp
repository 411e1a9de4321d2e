#ifdef __HIP_PLATFORM_AMD__
#include <hip/hip_runtime.h>
#else
#include "bare_hip.h"
#endif

extern "C" __global__ void saxpy_kernel(float a, const float *x, float *y, unsigned n) {
  for (unsigned i = 0; i < n; i++)
    y[i] += a * x[i];
}

extern "C" void saxpy(float a, const float *x, float *y, unsigned n) { saxpy_kernel<<<1, 1>>>(a, x, y, n); }
