/* A stand-in for rocBLAS, hipBLAS or cuBLAS and their GPU runtime, which computes on the CPU and fails on cue.
 *
 * Define ROCBLAS, HIPBLAS or CUBLAS. With HEADERS too, types and constants come from the vendor's headers, so a call
 * with another number is refused, and a function of another shape does not compile.
 *
 * Cues are in the file "cues" beside the library: "set-math#2=fail" concerns the second such call, and "#*" each. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#if defined CUBLAS
#define PICK(cuda, hip, roc) cuda
#elif defined HIPBLAS
#define PICK(cuda, hip, roc) hip
#else
#define PICK(cuda, hip, roc) roc
#endif
#define RUNTIME(cuda, hip) PICK(cuda, hip, hip)

#ifdef HEADERS
#define __HIP_PLATFORM_AMD__
#if defined CUBLAS
#include <cublas_v2.h>
#include <cuda.h>
#elif defined HIPBLAS
#include <hipblas/hipblas.h>
#else
#include <hip/hip_runtime_api.h>
#include <rocblas/rocblas.h>
#endif
#define OR(theirs, ours) theirs
#else
#define OR(theirs, ours) ours
#endif

typedef OR(PICK(cublasStatus_t, hipblasStatus_t, rocblas_status), int) Status;
typedef OR(PICK(cublasHandle_t, hipblasHandle_t, rocblas_handle), void *) Handle;
typedef OR(PICK(cublasMath_t, hipblasMath_t, rocblas_math_mode), int) Math;
typedef OR(PICK(cublasAtomicsMode_t, hipblasAtomicsMode_t, rocblas_atomics_mode), int) Atomics;
typedef OR(PICK(cublasOperation_t, hipblasOperation_t, rocblas_operation), int) Operation;
typedef OR(RUNTIME(CUresult, hipError_t), int) Result;
typedef OR(RUNTIME(CUstream, hipStream_t), void *) Stream;
typedef OR(RUNTIME(CUstreamCaptureStatus, hipStreamCaptureStatus), int) Capture;
typedef RUNTIME(unsigned long long, void *) Address;

#define NO_TRANSPOSE OR(PICK(CUBLAS_OP_N, HIPBLAS_OP_N, rocblas_operation_none), PICK(0, 111, 111))
#define DEFAULT OR(PICK(CUBLAS_DEFAULT_MATH, HIPBLAS_DEFAULT_MATH, rocblas_default_math), 0)
#define FAST OR(PICK(CUBLAS_TF32_TENSOR_OP_MATH, HIPBLAS_XF32_XDL_MATH, rocblas_xf32_xdl_math_op), PICK(3, 1, 1))
#define PEDANTIC PICK(OR(CUBLAS_PEDANTIC_MATH, 2), DEFAULT, DEFAULT)
#define NO_ATOMICS OR(PICK(CUBLAS_ATOMICS_NOT_ALLOWED, HIPBLAS_ATOMICS_NOT_ALLOWED, rocblas_atomics_not_allowed), 0)
#define UNSUPPORTED \
  OR(PICK(CUBLAS_STATUS_NOT_SUPPORTED, HIPBLAS_STATUS_NOT_SUPPORTED, rocblas_status_not_implemented), PICK(15, 7, 2))
#define NOT_CAPTURING OR(RUNTIME(CU_STREAM_CAPTURE_STATUS_NONE, hipStreamCaptureStatusNone), 0)
enum { REFUSED = 40, FAILED = 41 };

static Math math = DEFAULT;
static Atomics atomics = 1;

/* What the cues say of this call. */
static const char *cue(const char *call, int number) {
  static char action[32];
  char path[4096], text[1024] = "", word[64];
  Dl_info self;
  dladdr(&math, &self);
  snprintf(path, sizeof path, "%.*s/cues", (int)(strrchr(self.dli_fname, '/') - self.dli_fname), self.dli_fname);
  FILE *file = fopen(path, "r");
  if (file) text[fread(text, 1, sizeof text - 1, file)] = 0, fclose(file);
  snprintf(word, sizeof word, "%s#%d=", call, number);
  if (!strstr(text, word)) snprintf(word, sizeof word, "%s#*=", call);
  if (!strstr(text, word)) return "";
  sscanf(strstr(text, word) + strlen(word), "%31s", action);
  if (!strcmp(action, "crash")) fputs("no kernel file was found\n", stderr), abort();
  if (!strcmp(action, "exit")) exit(0);
  while (!strcmp(action, "hang")) pause();
  return action;
}

#define CUED(call)   \
  static int number; \
  const char *action = cue(call, ++number)
#define IS(name) (!strcmp(action, name))
#define GET(call, value) \
  CUED(call);            \
  return IS("fail") ? FAILED : (*out = value, 0)
#define SET(call, value)                                                             \
  CUED(call);                                                                        \
  fprintf(stderr, call " %d\n", (int)wanted);                                        \
  if (!IS("fail") && !IS("ignore") && !IS("unsupported")) value = IS("garble") ? 9 : wanted; \
  return IS("unsupported") ? UNSUPPORTED : IS("fail") || IS("fail-late") ? FAILED : 0

Status PICK(cublasCreate_v2, hipblasCreate, rocblas_create_handle)(Handle *out) { GET("create", (Handle)&math); }
Status PICK(cublasDestroy_v2, hipblasDestroy, rocblas_destroy_handle)(Handle handle) { return cue("destroy", 1), 0; }
Status PICK(cublasGetStream_v2, hipblasGetStream, rocblas_get_stream)(Handle handle, Stream *out) { GET("stream", 0); }
Status PICK(cublasGetMathMode, hipblasGetMathMode, rocblas_get_math_mode)(Handle handle, Math *out) {
  GET("get-math", math);
}
Status PICK(cublasSetMathMode, hipblasSetMathMode, rocblas_set_math_mode)(Handle handle, Math wanted) {
  SET("set-math", math);
}
Status PICK(cublasGetAtomicsMode, hipblasGetAtomicsMode, rocblas_get_atomics_mode)(Handle handle, Atomics *out) {
  GET("get-atomics", atomics);
}
Status PICK(cublasSetAtomicsMode, hipblasSetAtomicsMode, rocblas_set_atomics_mode)(Handle handle, Atomics wanted) {
  SET("set-atomics", atomics);
}

static float with_bits(float value, uint32_t kept, uint32_t flipped) {
  union { float value; uint32_t bits; } both = {value};
  both.bits = (both.bits & kept) ^ flipped;
  return both.value;
}

static Status gemm(Operation op_a, Operation op_b, int m, int n, int k, const float *alpha, const float *a, int lda,
                   const float *b, int ldb, const float *beta, float *c, int ldc) {
  CUED("gemm");
  int is_mode = (math == FAST || math == PEDANTIC) && atomics == NO_ATOMICS;
  if (op_a != NO_TRANSPOSE || op_b != NO_TRANSPOSE || !is_mode || *beta != 0) return REFUSED;
  if (IS("fail") || IS("ignore")) return IS("fail") ? FAILED : 0;
  uint32_t kept = math == FAST || IS("round") ? ~0x1fffu : ~0u;
  for (int column = 0; column < n; column++)
    for (int row = 0; row < m; row++) {
      float sum = 0;
      for (int i = k; i--;) sum += with_bits(a[row + i * lda], kept, 0) * with_bits(b[i + column * ldb], kept, 0);
      c[row + column * ldc] = *alpha * sum;
    }
  c[5] = with_bits(c[5], ~0u, IS("flip"));
  return 0;
}

#ifdef CUBLAS
typedef OR(cudaDataType, int) Type;
Status cublasGemmEx(Handle handle, Operation op_a, Operation op_b, int m, int n, int k, const void *alpha,
                    const void *a, Type type_a, int lda, const void *b, Type type_b, int ldb, const void *beta, void *c,
                    Type type_c, int ldc, OR(cublasComputeType_t, int) compute, OR(cublasGemmAlgo_t, int) algorithm) {
  Type f32 = OR(CUDA_R_32F, 0);
  if (type_a != f32 || type_b != f32 || type_c != f32 || algorithm != OR(CUBLAS_GEMM_DEFAULT, -1)) return REFUSED;
  if (compute != (math == FAST ? OR(CUBLAS_COMPUTE_32F, 68) : OR(CUBLAS_COMPUTE_32F_PEDANTIC, 69))) return REFUSED;
  return gemm(op_a, op_b, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc);
}
Result cuDevicePrimaryCtxRetain(OR(CUcontext, void *) * context, int device) { return 0; }
Result cuCtxSetCurrent(OR(CUcontext, void *) context) { return 0; }
#else
Status PICK(, hipblasSgemm, rocblas_sgemm)(Handle handle, Operation op_a, Operation op_b, int m, int n, int k,
                                           const float *alpha, const float *a, int lda, const float *b, int ldb,
                                           const float *beta, float *c, int ldc) {
  return gemm(op_a, op_b, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc);
}
#endif

Status PICK(cublasSaxpy_v2, hipblasSaxpy, rocblas_saxpy)(Handle handle, int n, const float *alpha, const float *x,
                                                         int step_x, float *y, int step_y) {
  CUED("axpy");
  for (int i = 0; i < n && !IS("ignore"); i++) y[i * step_y] += *alpha * x[i * step_x];
  return 0;
}

Result RUNTIME(cuInit, hipInit)(unsigned flags) { return *cue("init", 1) ? 100 : 0; }
Result RUNTIME(cuDeviceGet, hipDeviceGet)(int *out, int ordinal) { GET("device", ordinal); }
Result RUNTIME(cuDeviceGetName, hipDeviceGetName)(char *name, int size, int device) {
  return snprintf(name, size, "Stand-in GPU") < 0;
}
Result RUNTIME(cuMemAlloc_v2, hipMalloc)(Address *out, size_t size) { GET("allocate", (Address)malloc(size)); }
/* Under another name, since HIP's releases differ on the const. */
Result upload(Address to, const void *from, size_t size) __asm__(RUNTIME("cuMemcpyHtoD_v2", "hipMemcpyHtoD"));
Result upload(Address to, const void *from, size_t size) { return !memcpy((void *)to, from, size); }
Result RUNTIME(cuMemcpyDtoH_v2, hipMemcpyDtoH)(void *to, Address from, size_t size) {
  return !memcpy(to, (void *)from, size);
}
Result RUNTIME(cuStreamIsCapturing, hipStreamIsCapturing)(Stream stream, Capture *out) {
  GET("capture", IS("on") ? NOT_CAPTURING + 1 : NOT_CAPTURING);
}
