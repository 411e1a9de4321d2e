#include "variant.h"

const char *kernel_variant(void) { return VARIANT; }
