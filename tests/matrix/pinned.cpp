// A bundle that the program reads by itself, wherever this object is linked among the units.
//   -DUNIT=n    seeds its bytes
//   -DPOINTER   reaches it through a relocation, and not by a PC-relative address
//   -DWRAPPED   registers it with HIP as well
#include <stdio.h>

#define TEXT(x) #x
#define STRING(x) TEXT(x)
#define PASTE(a, b) a##b
#define NAMED(prefix, n) PASTE(prefix, n)
#define BUNDLE NAMED(pinned_, UNIT)
#ifdef _WIN32
#define READ_ONLY "\"dr\""
#define WRITABLE "\"dw\""
#define HIDDEN
#else
#define READ_ONLY "\"a\""
#define WRITABLE "\"aw\""
#define HIDDEN __attribute__((visibility("hidden")))
#endif
#define ENTRY(offset, size, id) ".quad " #offset ", " #size ", 2f - 1f\n1: .ascii \"" id "\"\n2:\n"
#define CODE(step) ".ascii \"pinned\"\n.fill 6000 - 6, 1, " STRING(UNIT) " + " #step "\n"

__asm__(".section .hip_fatbin," READ_ONLY "\n.balign 4096\n" STRING(BUNDLE) ":\n"
        ".ascii \"__CLANG_OFFLOAD_BUNDLE__\"\n.quad 3\n"
        ENTRY(4096, 0, "host-x86_64-unknown-linux-gnu-")
        ENTRY(4096, 6000, "hipv4-amdgcn-amd-amdhsa--gfx1100")
        ENTRY(10096, 6000, "hipv4-amdgcn-amd-amdhsa--gfx942")
        ".balign 4096\n" CODE(1) CODE(101) ".text\n");
extern "C" HIDDEN const unsigned char BUNDLE[];

#ifdef WRAPPED
__asm__(".section .hipFatBinSegment," WRITABLE "\n.balign 8\nown_wrapper: .long 0x48495046, 1\n"
        ".quad " STRING(BUNDLE) ", 0\n.text\n");
extern "C" HIDDEN char own_wrapper[];
extern "C" void *__hipRegisterFatBinary(void *);
#endif
#ifdef POINTER
static const unsigned char *volatile pointer = BUNDLE;
#endif

__attribute__((constructor)) static void show() {
#ifdef WRAPPED
  __hipRegisterFatBinary(own_wrapper);
#endif
#ifndef POINTER
  const unsigned char *volatile pointer = BUNDLE;
#endif
  unsigned hash = 0;
  for (unsigned at = 0; at < 16096; at++)
    hash = hash * 31 + pointer[at];
  printf("pinned %d %08x\n", UNIT, hash);
  fflush(stdout);
}
