// The part of HIP's interface that these programs use, so that building them takes only clang.
#pragma once

#define __global__ __attribute__((global))
#define __device__ __attribute__((device))
#define __managed__ __attribute__((managed))

typedef __SIZE_TYPE__ size_t;
struct dim3 {
  unsigned x, y, z;
  dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};
typedef struct ihipStream_t *hipStream_t;
enum { HOST_TO_DEVICE = 1, DEVICE_TO_HOST = 2 };

extern "C" {
int __hipPushCallConfiguration(dim3 grid, dim3 block, size_t shared = 0, hipStream_t stream = nullptr);
int hipLaunchKernel(const void *stub, dim3 grid, dim3 block, void **arguments, size_t shared, hipStream_t stream);
int hipInit(unsigned flags);
int hipGetLastError();
int hipDeviceSynchronize();
int hipHostMalloc(void **memory, size_t size, unsigned flags);
int hipMemcpyToSymbol(const void *symbol, const void *source, size_t size, size_t offset, int direction);
int hipModuleLoad(void **module, const char *path);
int hipModuleGetFunction(void **function, void *module, const char *name);
int hipModuleLaunchKernel(void *function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                          unsigned shared, hipStream_t stream, void **arguments, void **extra);
int printf(const char *format, ...);
}

enum { LANES = 8 };

// Prints what a kernel has left in `out`, or the error.
static inline void report(const char *name, int error, const int *out) {
  if (!error) error = hipDeviceSynchronize();
  if (error) {
    printf("%s: error %d\n", name, error);
    return;
  }
  printf("%s:", name);
  for (int lane = 0; lane < LANES; lane++) printf(" %d", out[lane]);
  printf("\n");
}

static inline int *new_output() {
  int *out = nullptr;
  if (hipHostMalloc((void **)&out, LANES * sizeof(int), 0)) __builtin_trap();
  for (int lane = 0; lane < LANES; lane++) out[lane] = -1;
  return out;
}
