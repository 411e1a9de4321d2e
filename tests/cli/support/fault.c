/* Preloaded, it makes call number $FAULT_STEP among a program's writes, copies, flushes, renames and removals end in
 * $FAULT: "kill" and "term" raise that signal first; "full" fails the call as a full disk does; "stuck" fails that
 * call and all later renames. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

static int fails(int is_rename) {
  static int count;
  int past = __atomic_add_fetch(&count, 1, __ATOMIC_SEQ_CST) - atoi(getenv("FAULT_STEP"));
  char fault = *getenv("FAULT");
  if (past < 0 || (past > 0 && !(fault == 's' && is_rename)))
    return 0;
  if (fault == 'k' || fault == 't')
    return raise(fault == 'k' ? SIGKILL : SIGTERM);
  errno = ENOSPC;
  return 1;
}

#define NEXT(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

int rename(const char *from, const char *to) { return fails(1) ? -1 : NEXT(rename)(from, to); }
int unlink(const char *path) { return fails(0) ? -1 : NEXT(unlink)(path); }
int fsync(int fd) { return fails(0) ? -1 : NEXT(fsync)(fd); }
ssize_t write(int fd, const void *data, size_t size) { return fd > 2 && fails(0) ? -1 : NEXT(write)(fd, data, size); }
ssize_t pwrite64(int fd, const void *data, size_t size, off64_t at) {
  return fails(0) ? -1 : NEXT(pwrite64)(fd, data, size, at);
}
ssize_t copy_file_range(int in, off64_t *from, int out, off64_t *to, size_t size, unsigned flags) {
  return fails(0) ? -1 : NEXT(copy_file_range)(in, from, out, to, size, flags);
}
