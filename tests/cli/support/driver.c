/* Calls librocm_kpack as its arguments say, and prints the outcome, so that two libraries can be compared.
 *
 *   driver list ARCHIVE                        targets, keys, and the length and hash of every entry
 *   driver get ARCHIVE KEY ARCH                the code, and then the entry's length and hash
 *   driver load MARKER BINARY INDEX ARCH...    the same, for a marker in a file; it is put right before an unmapped page
 */
#define _GNU_SOURCE
#include <stdbool.h>

#include <rocm_kpack/kpack.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

static void report(kpack_error_t error, unsigned char *code, size_t size) {
  unsigned hash = 0;
  for (size_t i = 0; !error && i < size; i++)
    hash = hash * 31 + code[i];
  printf(error ? "%d\n" : "%d %zu %08x\n", error, size, hash);
  if (!error)
    free(code);
}

static void get(kpack_archive_t archive, const char *key, const char *arch) {
  void *code = NULL;
  size_t size = 0;
  kpack_error_t error = kpack_get_kernel(archive, key, arch, &code, &size);
  report(error, code, size);
}

static void list(kpack_archive_t archive) {
  const char *key, *arch;
  for (size_t k = 0; !kpack_get_binary(archive, k, &key); k++)
    for (size_t a = 0; !kpack_get_architecture(archive, a, &arch); a++) {
      printf("%s %s ", key, arch);
      get(archive, key, arch);
    }
}

static void load(int argc, char **argv) {
  enum { ROOM = 1 << 17 };
  static char bytes[ROOM];
  size_t length = fread(bytes, 1, ROOM, fopen(argv[2], "rb")), size = 0;
  char *end = (char *)mmap(NULL, 2 * ROOM, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) + ROOM;
  mprotect(end, ROOM, PROT_NONE);
  kpack_cache_t cache;
  kpack_cache_create(&cache);
  void *code = NULL;
  kpack_error_t error = kpack_load_code_object(cache, memcpy(end - length, bytes, length), argv[3], atoi(argv[4]),
                                               (const char **)argv + 5, argc - 5, &code, &size);
  kpack_cache_destroy(cache);
  report(error, code, size);
}

int main(int argc, char **argv) {
  kpack_archive_t archive;
  kpack_error_t error;
  if (!strcmp(argv[1], "load"))
    load(argc, argv);
  else if ((error = kpack_open(argv[2], &archive)))
    report(error, NULL, 0);
  else if (argc == 3)
    list(archive);
  else
    get(archive, argv[3], argv[4]);
  return 0;
}
