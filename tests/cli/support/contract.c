/* Every error code of librocm_kpack, and many threads on one cache. It runs in a directory that has the packed tree
 * `tree`, whose lib/x.so has 8 wrappers for gfx942 and gfx1100, and the bad archives named below. */
#define _GNU_SOURCE
#include <assert.h>
#include <pthread.h>
#include <rocm_kpack/kpack.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#define EXPECT(name, call) assert((call) == KPACK_ERROR_##name)
#define OK(call) assert((call) == KPACK_SUCCESS)

static const char marker[] = "\x82\xb2kpack_search_paths\x91\xbb../.kpack/g_@GFXARCH@.kpack\xabkernel_name\xa8lib/x.so";
static kpack_cache_t cache;

static kpack_error_t load(const void *from, uint32_t index, const char *gpu, unsigned char start[8]) {
  const char *gpus[] = {NULL, gpu};
  void *code = NULL;
  size_t size = 0;
  kpack_error_t error = kpack_load_code_object(cache, from, "tree/lib/x.so", index, gpus, 2, &code, &size);
  assert(error ? !code && !size : size == 9000);
  if (!error && start)
    memcpy(start, code, 8);
  kpack_free_code_object(code);
  return error;
}

/* Each GPU gets its own code or its own error, whatever the others do. */
static void *work(void *argument) {
  const char *gpu = argument;
  char path[64], key[16];
  snprintf(path, sizeof path, "tree/.kpack/g_%s.kpack", gpu);
  kpack_archive_t archive = NULL;
  bool is_present = !kpack_open(path, &archive);
  for (uint32_t round = 0; round < 40; round++) {
    unsigned char start[8];
    void *expected;
    size_t size;
    assert(load(marker, round % 8, gpu, start) == (is_present ? KPACK_SUCCESS : KPACK_ERROR_ARCHIVE_NOT_FOUND));
    if (!is_present)
      continue;
    snprintf(key, sizeof key, "lib/x.so#%u", round % 8);
    OK(kpack_get_kernel(archive, key, gpu, &expected, &size));
    assert(!memcmp(start, expected, 8));
    kpack_free_kernel(expected);
  }
  kpack_close(archive);
  return NULL;
}

static bool count_one(const char *arch, void *count) { return *(int *)count += !!arch, false; }

static kpack_error_t get(const char *path, const char *key) {
  kpack_archive_t archive;
  void *code = NULL;
  size_t size;
  kpack_error_t error = kpack_open(path, &archive);
  if (error)
    return error;
  error = kpack_get_kernel(archive, key, "gfx942", &code, &size);
  kpack_close(archive);
  kpack_free_kernel(code);
  return error;
}

int main(int argc, char **argv) {
  (void)argv;
  if (argc > 1) { /* apart, because a checker needs the address space */
    setrlimit(RLIMIT_AS, &(struct rlimit){1 << 28, 1 << 28});
    EXPECT(OUT_OF_MEMORY, get("huge", "a#0"));
    return 0;
  }
  OK(kpack_cache_create(&cache));
  pthread_t threads[12];
  char *gpus[] = {"gfx942", "gfx1100", "gfx1030"};
  for (int i = 0; i < 12; i++)
    pthread_create(&threads[i], NULL, work, gpus[i % 3]);
  for (int i = 0; i < 12; i++)
    pthread_join(threads[i], NULL);

  kpack_archive_t archive;
  const char *name, *path = "tree/.kpack/g_gfx942.kpack";
  size_t size = 0;
  void *code;
  int count = 0;
  OK(kpack_open(path, &archive));
  OK(kpack_get_binary_count(archive, &size));
  assert(size == 8);
  OK(kpack_get_architecture_count(archive, &size));
  assert(size == 1);
  OK(kpack_get_kernel_size(archive, "lib/x.so#7", "gfx942", &size));
  assert(size == 9000);
  OK(kpack_enumerate_architectures(path, count_one, &count));
  assert(count == 1);
  EXPECT(INVALID_ARGUMENT, kpack_get_binary(archive, 8, &name));
  EXPECT(INVALID_ARGUMENT, kpack_get_architecture(NULL, 0, &name));
  EXPECT(INVALID_ARGUMENT, kpack_get_kernel(archive, "lib/x.so#0", NULL, &code, &size));
  EXPECT(INVALID_ARGUMENT, kpack_open(path, NULL));
  EXPECT(INVALID_ARGUMENT, kpack_enumerate_architectures(path, NULL, NULL));
  EXPECT(INVALID_ARGUMENT, kpack_load_code_object(cache, marker, "x", 0, &name, 0, &code, &size));
  EXPECT(FILE_NOT_FOUND, get("absent", ""));
  EXPECT(INVALID_FORMAT, get("tree/lib/x.so", ""));
  EXPECT(UNSUPPORTED_VERSION, get("version", ""));
  EXPECT(KERNEL_NOT_FOUND, get(path, "lib/x.so"));
  EXPECT(KERNEL_NOT_FOUND, load(marker, 8, "gfx942", NULL));
  EXPECT(DECOMPRESSION_FAILED, get("flipped", "lib/x.so#0"));
  EXPECT(MSGPACK_PARSE_FAILED, get("index", ""));
  EXPECT(INVALID_METADATA, load("\x80", 0, "gfx942", NULL));
  EXPECT(ARCH_NOT_FOUND, load("\x82\xb2kpack_search_paths\x91\xad../../flipped\xabkernel_name\xa1x", 0, "gfx90a", NULL));

  char found[4096];
  OK(kpack_discover_binary_path(marker, found, sizeof found, &size));
  FILE *self = fopen(found, "rb");
  assert(self && !fseek(self, (long)size, SEEK_SET) && fread(found, 1, 8, self) == 8 && !memcmp(found, marker, 8));
  fclose(self);
  EXPECT(INVALID_ARGUMENT, kpack_discover_binary_path(marker, found, 2, NULL));
  EXPECT(PATH_DISCOVERY_FAILED, kpack_discover_binary_path(found, found, sizeof found, NULL));

  assert(!unlink("tree/.kpack/g_gfx1100.kpack") && !truncate(path, 100));
  OK(load(marker, 0, "gfx1100", NULL));
  EXPECT(IO_ERROR, kpack_get_kernel(archive, "lib/x.so#7", "gfx942", &code, &size));
  EXPECT(IO_ERROR, load(marker, 7, "gfx942", NULL));
  kpack_close(archive);
  kpack_cache_destroy(cache);

  setenv("ROCM_KPACK_DISABLE", "1", 1);
  OK(kpack_cache_create(&cache));
  EXPECT(NOT_IMPLEMENTED, load(marker, 0, "gfx942", NULL));
  kpack_cache_destroy(cache);
  kpack_cache_destroy(NULL), kpack_close(NULL), kpack_free_kernel(NULL);
  return 0;
}
