// With -DLINKED, runs the units that it is linked to. Otherwise it follows its arguments: `start` starts HIP, a path that
// ends in .so is opened and its units are run, after `first` only the first, and any other path is loaded as a module and run.
#include <dlfcn.h>
#include <string.h>

#include "hip.h"

#ifdef LINKED
extern "C" void run1(), run2();

int main() {
  run1();
  run2();
}
#else
static void run_module(const char *path) {
  int *out = new_output();
  void *module, *function, *arguments[] = {&out};
  int error = hipModuleLoad(&module, path);
  if (!error) error = hipModuleGetFunction(&function, module, "kernel");
  if (!error) error = hipModuleLaunchKernel(function, 1, 1, 1, LANES, 1, 1, 0, nullptr, arguments, nullptr);
  report("module", error, out);
}

int main(int, char **arguments) {
  bool runs_both = true;
  while (const char *word = *++arguments) {
    if (!strcmp(word, "start")) {
      new_output();
    } else if (!strcmp(word, "first")) {
      runs_both = false;
    } else if (strstr(word, ".so")) {
      void *library = dlopen(word, RTLD_NOW | RTLD_LOCAL);
      if (!library) return printf("%s\n", dlerror());
      ((void (*)())dlsym(library, "run1"))();
      if (runs_both) ((void (*)())dlsym(library, "run2"))();
    } else {
      run_module(word);
    }
  }
}
#endif
