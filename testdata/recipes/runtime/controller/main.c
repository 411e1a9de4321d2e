#include "variant.h"
#include <stdio.h>

int main(void) { printf("%s: after task 3 comes %d\n", VARIANT, next_task(3)); }
