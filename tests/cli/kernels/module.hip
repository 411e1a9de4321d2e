// A bare code object, as kernel databases hold them.
#include "hip.h"

__device__ int table[8192] = {FACTOR};

extern "C" __global__ void kernel(int *out) {
  int lane = __builtin_amdgcn_workitem_id_x();
  out[lane] = lane * table[0];
}
