#include "variant.h"

int next_task(int task) { return (task + 1) % 4; }
