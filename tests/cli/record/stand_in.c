// A stand-in for ROCr's tools interface, and a program that uses it. Its arguments are steps:
//
//   gpu NAME                 Later code is loaded onto this GPU, and not onto gfx942
//   memory FILE              Loads the file's bytes from memory, as HIP loads the code of a binary
//   old FILE, file FILE      The same, through ROCr's oldest call, and as an open file
//   part FILE OFFSET SIZE    Loads a part of a file, as HIP 7 does
//   open FILE                Only opens the file
//   restart                  Loads the tools again
//   fork, crash, wait        The child of a fork takes the remaining steps
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "rocr.h"

static const char *gpu = "gfx942";

// A reader's handle is the number of bytes that it got, so the output shows that a tool has passed all on.
static int read_memory(const void *code, size_t size, rocr_handle *reader) {
  reader->handle = size;
  return code == NULL;
}

static int deserialize(void *code, size_t size, const char *options, rocr_handle *code_object) {
  return read_memory(code, size, code_object) || strcmp(options, "options") != 0;
}

static int read_file(int file, rocr_handle *reader) {
  off_t position = lseek(file, 0, SEEK_CUR);
  reader->handle = lseek(file, 0, SEEK_END) - position;
  return 0;
}

static int read_file_part(int file, size_t offset, size_t size, rocr_handle *reader) {
  reader->handle = size ? size : lseek(file, 0, SEEK_END) - offset;
  return 0;
}

static int get_extension_table(uint16_t extension, uint16_t major, size_t size, void *table) {
  ((struct rocr_loader *)table)->read_file_part = read_file_part;
  return extension != ROCR_LOADER_EXTENSION || major != 1 || size != sizeof(struct rocr_loader);
}

static int agent_get_info(rocr_handle agent, int attribute, void *value) {
  strncpy(value, (const char *)agent.handle, ROCR_AGENT_NAME_BYTES);
  return attribute != ROCR_AGENT_NAME;
}

static int load(rocr_handle executable, rocr_handle agent, rocr_handle reader, const char *options, void *loaded) {
  printf("%d bytes on %s\n", (int)reader.handle, (const char *)agent.handle);
  return executable.handle != 7 || options || loaded;
}

static struct rocr_core core = {.agent_get_info = agent_get_info, .deserialize = deserialize, .load = load,
  .get_extension_table = get_extension_table, .read_file = read_file, .read_memory = read_memory};
static struct rocr_api api = {.core = &core};

static void check(bool is_good, const char *what) {
  if (is_good) return;
  fprintf(stderr, "failed: %s\n", what);
  exit(3);
}

// As Runtime::LoadTools does: spaces separate the names, and a backslash protects a character.
static void load_tools(void) {
  for (const char *list = getenv("HSA_TOOLS_LIB"); list && *list; list += *list == ' ') {
    char name[4096] = "";
    for (char *end = name; *list && *list != ' '; *end++ = *list++) list += *list == '\\';
    void *tool = dlopen(name, RTLD_LAZY);
    check(tool, name);
    bool (*on_load)(struct rocr_api *, uint64_t, uint64_t, const char *const *) = dlsym(tool, "OnLoad");
    check(on_load && on_load(&api, 1, 0, NULL), name);
  }
}

static void load_code(const char *how, int file, size_t offset, size_t size) {
  static char bytes[1 << 20];
  struct rocr_loader loader;
  rocr_handle reader;
  size_t count = pread(file, bytes, sizeof bytes, 0);
  int status = 1;
  if (!strcmp(how, "memory")) status = core.read_memory(bytes, count, &reader);
  if (!strcmp(how, "old")) status = core.deserialize(bytes, count, "options", &reader);
  if (!strcmp(how, "file")) status = core.read_file(file, &reader);
  if (!strcmp(how, "part"))
    status = core.get_extension_table(ROCR_LOADER_EXTENSION, 1, sizeof loader, &loader) ||
             loader.read_file_part(file, offset, size, &reader);
  check(status == 0 && core.load((rocr_handle){7}, (rocr_handle){(uint64_t)gpu}, reader, NULL, NULL) == 0, how);
}

int main(int count, char **words) {
  setbuf(stdout, NULL);
  load_tools();
  for (int at = 1; at < count;) {
    const char *step = words[at++];
    int status;
    if (!strcmp(step, "gpu")) {
      gpu = words[at++];
    } else if (!strcmp(step, "restart")) {
      load_tools();
    } else if (!strcmp(step, "fork")) {
      if (fork()) return wait(&status) < 0 || status != 0;
    } else if (!strcmp(step, "crash")) {
      raise(SIGSEGV);
    } else if (!strcmp(step, "wait")) {
      fprintf(stderr, "waiting\n");
      sleep(100);
    } else {
      int file = open(words[at], O_RDONLY);
      check(file >= 0, words[at++]);
      bool is_part = !strcmp(step, "part");
      size_t offset = is_part ? atoi(words[at++]) : 0, size = is_part ? atoi(words[at++]) : 0;
      if (strcmp(step, "open") != 0) load_code(step, file, offset, size);
      close(file);
    }
  }
  return 0;
}
