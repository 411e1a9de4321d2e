// One translation unit, built with -DUNIT=1 and -DUNIT=2. Their kernels have one name, so only the right bundle gives the
// right numbers.
#include "hip.h"

#ifdef __GFX9__
#define SALT 1
#else
#define SALT 2
#endif
#define JOINED(a, b) a##b
#define NUMBERED(name, number) JOINED(name, number)

// Half noise and half zeros, so that compressing the code frees whole pages, and so does removing compressed code.
struct Table {
  unsigned words[8192] = {1000 * UNIT};
  constexpr Table() {
    for (int i = 1; i < 4096; i++) words[i] = words[i - 1] * 1664525 + 1013904223 + SALT;
  }
};
__device__ Table NUMBERED(table, UNIT);
__device__ int NUMBERED(from_host, UNIT);
#ifdef MANAGED
__managed__ int NUMBERED(managed, UNIT) = 0;
#endif

#if defined(__CLANG_RDC__) && UNIT == 1
__device__ int square(int lane);
#elif defined(__CLANG_RDC__)
__device__ int square(int lane) { return lane * lane; }
#else
static __device__ int square(int lane) { return lane * lane; }
#endif

static __global__ void kernel(int *out) {
  int lane = __builtin_amdgcn_workitem_id_x();
  out[lane] = UNIT * square(lane) + NUMBERED(table, UNIT).words[0] + NUMBERED(from_host, UNIT);
#ifdef MANAGED
  out[lane] += NUMBERED(managed, UNIT);
#endif
}

extern "C" void NUMBERED(run, UNIT)() {
  int *out = new_output();
  int hundred = 100;
#ifdef MANAGED
  NUMBERED(managed, UNIT) = 40;
  hundred -= 40;
#endif
  int error = hipMemcpyToSymbol(&NUMBERED(from_host, UNIT), &hundred, sizeof hundred, 0, HOST_TO_DEVICE);
  if (!error) {
    kernel<<<1, LANES>>>(out);
    error = hipGetLastError();
  }
  report(UNIT == 1 ? "first" : "second", error, out);
}
