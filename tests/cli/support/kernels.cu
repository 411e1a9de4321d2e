// One unit of a library. UNIT names a function that runs its kernel, and prints the status and each result's bits.
#include <cstdio>

static __global__ void iterate(float *values) {
  float x = threadIdx.x;
  for (int step = 0; step < 100; step++) x = fmaf(x, 0.999f, sinf(x));
  values[threadIdx.x] = x;
}

extern "C" void UNIT() {
  float *device = nullptr, values[64] = {};
  cudaError_t error = cudaMalloc(&device, sizeof values);
  if (!error) iterate<<<1, 64>>>(device), error = cudaGetLastError();
  if (!error) error = cudaMemcpy(values, device, sizeof values, cudaMemcpyDeviceToHost);
  printf("%s", cudaGetErrorName(error));
  for (float value : values) printf(" %a", value);
  puts("");
}
