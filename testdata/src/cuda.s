# Two CUDA sections with stand-in code, as a seed for fuzzing.
.macro entry kind, arch, flags=0, expanded=0, stored=0, data
  .short \kind, 0x101
  .long 64
  .quad 2f - 1f
  .long \stored, 0, 0, \arch, 0, 0
  .quad 0x11 | \flags, 0, \expanded
1: .ascii "\data"
  .balign 8, 0
2:
.endm

.macro container name
  .balign 8
\name: .long 0xba55ed50, 0x100001
  .quad 4f - 3f
3: entry 2, 80, data="plain"
  entry 1, 75, 0x2000, 4, 5, "\100ptx\000"
  entry 2, 90, 0x108000, 4, 13, "\050\265\057\375\040\004\041\000\000zstd"
4:
.endm

.section .nv_fatbin, "a"
container linked
.section __nv_relfatbin, "a"
container relocatable
.section .nvFatBinSegment, "aw"
.balign 8
.quad 0x1466243b1, relocatable, 0, 0x2466243b1, linked, 0
