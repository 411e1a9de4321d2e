// Runs inside a recorded program. ROCr loads it because HSA_TOOLS_LIB names it, and lets it wrap the calls through which
// every code object passes. Code often arrives in anonymous memory, so only its content can name it.
//
// Each code object is copied into the spool directory before ROCr sees it, so a crash loses nothing. mod.rs lists the
// files there. This keeps no state and takes no lock, so threads and forks need no care.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "rocr.h"

// `kpack record` puts the directory's path here, in its copy of this library.
char kpack_spool[PATH_MAX - 128] = "@KPACK_SPOOL@";

static struct rocr_core next;
static struct rocr_loader next_loader;

static char *in_spool(char path[PATH_MAX], const char *prefix, const char *name) {
  snprintf(path, PATH_MAX, "%s/%s%s", kpack_spool, prefix, name);
  return path;
}

// Removing a file works on a full disk too, and without a free descriptor.
static void note_loss(void) {
  char path[PATH_MAX];
  unlink(in_spool(path, "", "intact"));
}

static void note(const char *prefix, const char *name) {
  char path[PATH_MAX];
  int file = open(in_spool(path, prefix, name), O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
  if (file < 0 || close(file) != 0) note_loss();
}

static bool write_all(int file, const char *bytes, size_t size) {
  while (size > 0) {
    ssize_t written = write(file, bytes, size);
    if (written < 0 && errno == EINTR) continue;
    if (written <= 0) return false;
    bytes += written;
    size -= (size_t)written;
  }
  return true;
}

// Copies up to `size` bytes, and leaves the position of `source` as it is.
static bool copy_all(int file, int source, size_t offset, size_t size) {
  char buffer[16384];
  while (size > 0) {
    ssize_t count = pread(source, buffer, size < sizeof buffer ? size : sizeof buffer, (off_t)offset);
    if (count < 0 && errno == EINTR) continue;
    if (count == 0) break;
    if (count < 0 || !write_all(file, buffer, (size_t)count)) return false;
    offset += (size_t)count;
    size -= (size_t)count;
  }
  return true;
}

// The code is at `memory`, or else in the file `source`. It gets its final name once it is whole.
static void spool(const void *memory, int source, size_t offset, size_t size) {
  static const char prefix[] = "part-", unique[] = "XXXXXX";
  char part[PATH_MAX], whole[PATH_MAX];
  int file = mkostemp(in_spool(part, prefix, unique), O_CLOEXEC);
  if (file < 0) {
    note_loss();
    return;
  }
  bool is_written = memory ? write_all(file, memory, size) : copy_all(file, source, offset, size);
  const char *name = part + strlen(part) - (sizeof unique - 1);
  if (close(file) != 0 || !is_written || rename(part, in_spool(whole, "code-", name)) != 0) {
    note_loss();
    unlink(part);
  }
}

static int read_memory(const void *code, size_t size, rocr_handle *reader) {
  if (code) spool(code, -1, 0, size);
  return next.read_memory(code, size, reader);
}

static int deserialize(void *code, size_t size, const char *options, rocr_handle *code_object) {
  if (code) spool(code, -1, 0, size);
  return next.deserialize(code, size, options, code_object);
}

static int read_file(int file, rocr_handle *reader) {
  if (file >= 0) spool(NULL, file, 0, SIZE_MAX);
  return next.read_file(file, reader);
}

static int read_file_part(int file, size_t offset, size_t size, rocr_handle *reader) {
  // A size of zero means all the rest.
  if (file >= 0) spool(NULL, file, offset, size ? size : SIZE_MAX);
  return next_loader.read_file_part(file, offset, size, reader);
}

// HIP 7 passes files to a call that is not in the core table, and gets that call from here.
static int get_extension_table(uint16_t extension, uint16_t major, size_t size, void *table) {
  int status = next.get_extension_table(extension, major, size, table);
  struct rocr_loader *loader = table;
  if (status == ROCR_SUCCESS && extension == ROCR_LOADER_EXTENSION && major == 1 && size >= sizeof *loader &&
      loader->read_file_part) {
    next_loader.read_file_part = loader->read_file_part;
    loader->read_file_part = read_file_part;
  }
  return status;
}

static int load(rocr_handle executable, rocr_handle agent, rocr_handle reader, const char *options, void *loaded) {
  char name[ROCR_AGENT_NAME_BYTES + 1] = "";
  if (next.agent_get_info(agent, ROCR_AGENT_NAME, name) == ROCR_SUCCESS) note("gpu-", name);
  return next.load(executable, agent, reader, options, loaded);
}

// As HIP reads it, with atoi. New headers turn that call into one which old C libraries lack.
static bool is_zero(const char *text) {
  char first = text[strspn(text, " \t+-0")];
  return first < '1' || first > '9';
}

bool OnLoad(struct rocr_api *api, uint64_t version, uint64_t failed_count, const char *const *failed_names) {
  (void)version, (void)failed_count, (void)failed_names;
  note("", "started");
  // A script may have set this.
  const char *deferred = getenv("HIP_ENABLE_DEFERRED_LOADING");
  if (deferred && is_zero(deferred)) note("", "eager");

  struct rocr_core *core = api->core;
  // A program may start ROCr more than once.
  if (core->read_memory == read_memory) return true;
  next = *core;
  core->read_memory = read_memory;
  core->deserialize = deserialize;
  core->read_file = read_file;
  core->get_extension_table = get_extension_table;
  core->load = load;
  return true;
}
