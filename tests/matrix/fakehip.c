/* A stand-in for the HIP runtime's registration entry points, so that a fat binary runs
 * under the real loader with no GPU. It prints, in the order the program calls it:
 *
 *   wrapper N HIPF index=I offset=0xO size=S hash=H module=PATH
 *   wrapper N HIPK index=I marker=HEX module=PATH
 *   kernel NAME wrapper=N
 *   launch NAME
 *
 * N counts registrations. O is the bundle's distance from the module's base address and H
 * is the 64-bit FNV-1a of its S bytes. PATH is the module holding the bundle or marker.
 *
 * With FAKEHIP_LIBRARY naming a librocm_kpack, it also loads each HIPK wrapper's code for the
 * ISA name in FAKEHIP_GPU, as HIP does, and prints "code ADLER32" or "code error=N". */
#define _GNU_SOURCE
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#ifdef _WIN32
#include <windows.h>
#else
#include <dlfcn.h>
#include <link.h>
#include <sys/auxv.h>
#endif

enum { HIPF = 0x48495046, HIPK = 0x4b504948, MAX_KERNELS = 512 };

struct wrapper {
  uint32_t magic, version;
  const uint8_t *binary;
  uint64_t index;
};

static struct {
  const void *stub;
  const char *name;
} kernels[MAX_KERNELS];
static unsigned kernel_count, wrapper_count;

static _Noreturn void fail(const char *why) {
  fflush(stdout);
  fprintf(stderr, "fakehip: %s\n", why);
  _Exit(70);
}

/* The path and base address of the module that holds `address`. */
static const char *module_of(const void *address, uintptr_t *base) {
#if defined _WIN32
  static char path[MAX_PATH];
  HMODULE module;
  if (!GetModuleHandleExA(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, address, &module))
    fail("the wrapper points into no module");
  GetModuleFileNameA(module, path, sizeof path);
  *base = (uintptr_t)module;
  return path;
#elif defined FAKEHIP_STATIC /* dladdr knows nothing in a static program */
  extern const ElfW(Ehdr) __ehdr_start;
  (void)address;
  *base = (uintptr_t)&__ehdr_start;
  return (const char *)getauxval(AT_EXECFN);
#else
  Dl_info info;
  if (!dladdr(address, &info))
    fail("the wrapper points into no module");
  *base = (uintptr_t)info.dli_fbase;
  return info.dli_fname;
#endif
}

static uint64_t little(const uint8_t *p, int bytes) {
  uint64_t value = 0;
  while (bytes--)
    value = value << 8 | p[bytes];
  return value;
}

static uint64_t big(const uint8_t *p, int bytes) {
  uint64_t value = 0;
  while (bytes--)
    value = value << 8 | *p++;
  return value;
}

static uint64_t bundle_size(const uint8_t *bundle) {
  if (!memcmp(bundle, "CCOB", 4)) { /* the first version records no size: take its header */
    uint64_t version = little(bundle + 4, 2);
    return version == 1 ? 20 : little(bundle + 8, version == 2 ? 4 : 8);
  }
  if (memcmp(bundle, "__CLANG_OFFLOAD_BUNDLE__", 24))
    fail("a HIPF wrapper points at no bundle");
  uint64_t size = 0;
  const uint8_t *entry = bundle + 32; /* offset, size, length of the id, id */
  for (uint64_t n = little(bundle + 24, 8); n--; entry += 24 + little(entry + 16, 8)) {
    uint64_t end = little(entry, 8) + little(entry + 8, 8);
    size = end > size ? end : size;
  }
  return size;
}

/* The end of the MessagePack value at `p`. Markers hold maps, arrays and strings only. */
static const uint8_t *skip_value(const uint8_t *p) {
  for (uint64_t pending = 1; pending; pending--) {
    uint8_t tag = *p++;
    if (tag >= 0x80 && tag <= 0x8f)
      pending += 2 * (tag & 15);
    else if (tag >= 0x90 && tag <= 0x9f)
      pending += tag & 15;
    else if (tag >= 0xa0 && tag <= 0xbf)
      p += tag & 31;
    else if (tag == 0xd9 || tag == 0xda)
      p += (tag - 0xd8) + big(p, tag - 0xd8);
    else if (tag == 0xdc)
      pending += big(p, 2), p += 2;
    else
      fail("a HIPK wrapper points at no marker");
  }
  return p;
}

static void load_code(const struct wrapper *w) {
#ifndef FAKEHIP_STATIC
  const char *name = getenv("FAKEHIP_LIBRARY"), *gpu = getenv("FAKEHIP_GPU");
  if (!name)
    return;
#ifdef _WIN32
#define FIND(type, symbol) ((type)(void *)GetProcAddress(library, symbol))
  HMODULE library = LoadLibraryA(name);
#else
#define FIND(type, symbol) ((type)dlsym(library, symbol))
  void *library = dlopen(name, RTLD_NOW);
#endif
  if (!library)
    fail("FAKEHIP_LIBRARY does not load");
  static void *cache;
  if (!cache)
    FIND(int (*)(void **), "kpack_cache_create")(&cache);
  char path[4096];
  if (FIND(int (*)(const void *, char *, size_t, size_t *), "kpack_discover_binary_path")(w, path, sizeof path, NULL))
    fail("the wrapper is in no file");
  uint8_t *code;
  size_t size;
  typedef int (*load)(void *, const void *, const char *, uint32_t, const char **, size_t, uint8_t **, size_t *);
  int error = FIND(load, "kpack_load_code_object")(cache, w->binary, path, (uint32_t)w->index, &gpu, 1, &code, &size);
  if (error) {
    printf("code error=%d\n", error);
    return;
  }
  uint32_t low = 1, high = 0;
  for (size_t i = 0; i < size; i++)
    low = (low + code[i]) % 65521, high = (high + low) % 65521;
  printf("code %08" PRIx32 "\n", high << 16 | low);
  FIND(void (*)(void *), "kpack_free_code_object")(code);
#endif
}

void *__hipRegisterFatBinary(const struct wrapper *w) {
  if ((w->magic != HIPF && w->magic != HIPK) || w->version != 1)
    fail("bad wrapper magic or version");
  uintptr_t base;
  const char *module = module_of(w->binary, &base);
  if (w->magic == HIPF) {
    uint64_t size = bundle_size(w->binary), hash = 0xcbf29ce484222325;
    for (uint64_t i = 0; i < size; i++)
      hash = (hash ^ w->binary[i]) * 0x100000001b3;
    printf("wrapper %u HIPF index=%" PRIu64 " offset=0x%" PRIxPTR " size=%" PRIu64 " hash=%016" PRIx64,
           wrapper_count, w->index, (uintptr_t)w->binary - base, size, hash);
  } else {
    const uint8_t *end = skip_value(w->binary);
    printf("wrapper %u HIPK index=%" PRIu64 " marker=", wrapper_count, w->index);
    for (const uint8_t *p = w->binary; p < end; p++)
      printf("%02x", *p);
  }
  printf(" module=%s\n", module);
  if (w->magic == HIPK)
    load_code(w);
  fflush(stdout);
  return (void *)(uintptr_t)++wrapper_count; /* a null handle would mean "not registered" */
}

void __hipRegisterFunction(void *handle, const void *stub, const char *name) {
  if (kernel_count == MAX_KERNELS)
    fail("too many kernels");
  kernels[kernel_count].stub = stub;
  kernels[kernel_count++].name = name;
  printf("kernel %s wrapper=%u\n", name, (unsigned)(uintptr_t)handle - 1);
  fflush(stdout);
}

int hipLaunchKernel(const void *stub) {
  for (unsigned i = 0; i < kernel_count; i++)
    if (kernels[i].stub == stub) {
      printf("launch %s\n", kernels[i].name);
      return fflush(stdout);
    }
  fail("launch of a kernel that was never registered");
}

/* The rest only has to exist. Arguments that are not used are left undeclared throughout. */
void __hipUnregisterFatBinary(void) {}
void __hipRegisterVar(void) {}
void __hipRegisterManagedVar(void) {}
void __hipRegisterSurface(void) {}
void __hipRegisterTexture(void) {}
int __hipPushCallConfiguration(void) { return 0; }
int __hipPopCallConfiguration(void) { return 0; }
