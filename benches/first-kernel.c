// Prints the seconds and the peak MiB until rocBLAS has run one saxpy, and then one sgemm. It fails on a wrong result.
#include <dlfcn.h>
#include <stdio.h>
#include <sys/resource.h>
#include <time.h>

enum { N = 16, NO_TRANSPOSE = 111 };

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + time.tv_nsec / 1e9;
}

static void report(double start) {
  struct rusage usage;
  getrusage(RUSAGE_SELF, &usage);
  printf("%.2f %ld ", now() - start, usage.ru_maxrss / 1024);
}

int main(int count, char **arguments) {
  double start = now();
  void *library = count == 2 ? dlopen(arguments[1], RTLD_NOW) : NULL;
  if (!library) return fprintf(stderr, "cannot open rocBLAS: %s\n", dlerror()), 1;
  int (*allocate)(float **, size_t, unsigned) = dlsym(library, "hipHostMalloc");
  int (*finish)(void) = dlsym(library, "hipDeviceSynchronize");
  int (*create)(void **) = dlsym(library, "rocblas_create_handle");
  int (*saxpy)(void *, int, float *, float *, int, float *, int) = dlsym(library, "rocblas_saxpy");
  int (*sgemm)(void *, int, int, int, int, int, float *, float *, int, float *, int, float *, float *, int) =
      dlsym(library, "rocblas_sgemm");

  void *handle;
  float *a, one = 1, zero = 0;
  if (allocate(&a, 3 * N * N * sizeof *a, 0) || create(&handle)) return 1;
  float *b = a + N * N, *c = b + N * N;
  for (int i = 0; i < N * N; i++) a[i] = 2, b[i] = 1;
  if (saxpy(handle, N * N, &one, a, 1, b, 1) || finish() || b[5] != 3) return 1;
  report(start);
  if (sgemm(handle, NO_TRANSPOSE, NO_TRANSPOSE, N, N, N, &one, a, N, b, N, &zero, c, N) || finish()) return 1;
  report(start);
  printf("\n");
  return c[5] != 6 * N;
}
