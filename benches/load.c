/* load ARCHIVE 'KEY ARCH' fetches one entry, and load ARCHIVE THREADS all of them. It prints the seconds from before
 * the archive is opened, and the KiB by which the peak resident size grew. */
#include <pthread.h>
#include <rocm_kpack/kpack.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static kpack_archive_t archive;
static size_t next, arch_count;

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + time.tv_nsec / 1e9;
}

static long peak_kib(void) {
  char line[256];
  long kib = 0;
  FILE *status = fopen("/proc/self/status", "r");
  while (fgets(line, sizeof line, status))
    sscanf(line, "VmHWM: %ld", &kib);
  fclose(status);
  return kib;
}

static void fetch(const char *key, const char *arch) {
  void *code;
  size_t size;
  if (kpack_get_kernel(archive, key, arch, &code, &size))
    exit(1);
  kpack_free_kernel(code);
}

static void *fetch_all(void *unused) {
  for (;;) {
    size_t number = __atomic_fetch_add(&next, 1, __ATOMIC_RELAXED);
    const char *key, *arch;
    if (kpack_get_binary(archive, number / arch_count, &key) || kpack_get_architecture(archive, number % arch_count, &arch))
      return unused;
    fetch(key, arch);
  }
}

int main(int argc, char **argv) {
  char *space = argc == 3 ? strrchr(argv[2], ' ') : NULL;
  long before = peak_kib();
  double start = now();
  if (argc != 3 || kpack_open(argv[1], &archive) || kpack_get_architecture_count(archive, &arch_count))
    return 1;
  if (space) {
    *space = 0;
    fetch(argv[2], space + 1);
  } else {
    pthread_t threads[16];
    for (int i = 0; i < atoi(argv[2]); i++)
      pthread_create(&threads[i], NULL, fetch_all, NULL);
    for (int i = 0; i < atoi(argv[2]); i++)
      pthread_join(threads[i], NULL);
  }
  double seconds = now() - start;
  printf("%f %ld\n", seconds, peak_kib() - before);
  return 0;
}
