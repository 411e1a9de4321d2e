// A stand-in for CUDA's runtime on an sm_86 GPU. A launch fails unless the kernel's fatbin has a cubin for that GPU.
// With FAULT=results in the environment, the results depend on whether the fatbin has other code too.
#include <stdlib.h>
#include <string.h>

enum { CUBIN = 2, GPU = 86, NO_KERNEL_IMAGE = 209 };
struct dim3 { unsigned x, y, z; };
struct wrapper { int magic, version; const unsigned *fatbin; };

static struct { const void *function; const unsigned *fatbin; } kernels[16];
static int kernel_count, last_error;

void *__cudaRegisterFatBinary(struct wrapper *wrapper) { return (void *)wrapper->fatbin; }
void __cudaRegisterFatBinaryEnd(void) {}
void __cudaUnregisterFatBinary(void) {}
void __cudaRegisterVar(void) {}
char __cudaInitModule(void) { return 1; }
int __cudaPushCallConfiguration(void) { return 0; }
int __cudaPopCallConfiguration(void) { return 0; }

void __cudaRegisterFunction(void *fatbin, const void *function) {
  kernels[kernel_count].function = function;
  kernels[kernel_count++].fatbin = fatbin;
}

int __cudaGetKernel(const void **kernel, const void *function) {
  for (int at = 0; at < kernel_count; at++)
    if (kernels[at].function == function) *kernel = kernels[at].fatbin;
  return 0;
}

int __cudaLaunchKernel(const unsigned *fatbin, struct dim3 grid, struct dim3 block, float ***arguments) {
  int entries = 0;
  last_error = NO_KERNEL_IMAGE;
  for (const unsigned *entry = fatbin + 4; entry < fatbin + 4 + fatbin[2] / 4; entry += (entry[1] + entry[2]) / 4) {
    entries++;
    if ((entry[0] & 0xffff) == CUBIN && entry[7] == GPU) last_error = 0;
  }
  (*arguments[0])[0] = getenv("FAULT") ? entries : 1;
  return last_error;
}

int cudaDeviceGetAttribute(int *value, int attribute) { return *value = attribute == 75 ? GPU / 10 : GPU % 10, 0; }
int cudaMalloc(void **memory, size_t size) { return *memory = calloc(1, size), 0; }
int cudaMemcpy(void *to, const void *from, size_t size) { return memcpy(to, from, size), 0; }
int cudaGetLastError(void) { return last_error; }
const char *cudaGetErrorName(void) { return "cudaErrorNoKernelImageForDevice"; }
