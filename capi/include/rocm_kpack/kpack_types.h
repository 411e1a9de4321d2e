/* SPDX-License-Identifier: MIT */
#ifndef ROCM_KPACK_TYPES_H
#define ROCM_KPACK_TYPES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define KPACK_MAGIC "KPAK"
#define KPACK_MAGIC_SIZE 4
#define KPACK_CURRENT_VERSION 1

#ifdef __cplusplus
extern "C" {
#endif

typedef struct kpack_archive *kpack_archive_t;
typedef struct kpack_cache *kpack_cache_t;

/* Returns false to stop. It must not throw. */
typedef bool (*kpack_arch_callback_t)(const char *arch, void *user_data);

typedef enum {
  KPACK_SUCCESS = 0,
  KPACK_ERROR_INVALID_ARGUMENT = 1,       /* a null pointer, an index out of range, no targets, a buffer too small */
  KPACK_ERROR_FILE_NOT_FOUND = 2,
  KPACK_ERROR_INVALID_FORMAT = 3,         /* a bad header or record table, or a size beyond the limits */
  KPACK_ERROR_UNSUPPORTED_VERSION = 4,
  KPACK_ERROR_KERNEL_NOT_FOUND = 5,       /* no such key, or none for that target */
  KPACK_ERROR_DECOMPRESSION_FAILED = 6,   /* the entry is damaged */
  KPACK_ERROR_OUT_OF_MEMORY = 7,
  KPACK_ERROR_NOT_IMPLEMENTED = 8,        /* ROCM_KPACK_DISABLE is on, or this system has no path discovery */
  KPACK_ERROR_IO_ERROR = 9,               /* also an empty file, or one truncated while open */
  KPACK_ERROR_MSGPACK_PARSE_FAILED = 10,  /* the index is damaged */
  KPACK_ERROR_PATH_DISCOVERY_FAILED = 11, /* no file is mapped at the address */
  KPACK_ERROR_INVALID_METADATA = 12,      /* the marker is damaged */
  KPACK_ERROR_ARCHIVE_NOT_FOUND = 13,     /* no path gave an archive that opens */
  KPACK_ERROR_ARCH_NOT_FOUND = 14         /* archives opened, but none lists a target that fits */
} kpack_error_t;

typedef enum {
  KPACK_COMPRESSION_NOOP = 0,
  KPACK_COMPRESSION_ZSTD_PER_KERNEL = 1
} kpack_compression_scheme_t;

#ifdef __cplusplus
}
#endif

#endif
