#include "variant.h"

int next_task(int task) { return 2 * task + 1; }
