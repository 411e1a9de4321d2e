#include "log.h"
#include "variant.h"

void host_start(void) { log_line("host of " VARIANT); }
