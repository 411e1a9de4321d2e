// A user's own tool. Like an instrumenting profiler, it gives ROCr other code than it got.
#include <stdbool.h>
#include <stdio.h>

#include "rocr.h"

static struct rocr_core next;

static int read_memory(const void *code, size_t size, rocr_handle *reader) {
  puts("the tool has seen it");
  return next.read_memory(code, size - 1, reader);
}

bool OnLoad(struct rocr_api *api) {
  next = *api->core;
  api->core->read_memory = read_memory;
  return true;
}
