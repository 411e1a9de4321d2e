/* SPDX-License-Identifier: MIT
 *
 * Reads GPU code objects from .kpack archives.
 *
 * No pointer may be null unless that is said. Outputs are written only on success. Any number of threads may share an
 * archive or a cache, but closing or destroying one needs sole use of it. */
#ifndef ROCM_KPACK_H
#define ROCM_KPACK_H

#include "kpack_export.h"
#include "kpack_types.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Reads the index, and keeps the file open. */
KPACK_API kpack_error_t kpack_open(const char *path, kpack_archive_t *archive);
/* Takes null too. */
KPACK_API void kpack_close(kpack_archive_t archive);

/* The targets that the archive lists, in its own order. A string lives until the archive is closed. */
KPACK_API kpack_error_t kpack_get_architecture_count(kpack_archive_t archive, size_t *count);
KPACK_API kpack_error_t kpack_get_architecture(kpack_archive_t archive, size_t index, const char **arch);

/* The keys, such as "lib/libx.so#0", sorted by their bytes. A string lives until the archive is closed. */
KPACK_API kpack_error_t kpack_get_binary_count(kpack_archive_t archive, size_t *count);
KPACK_API kpack_error_t kpack_get_binary(kpack_archive_t archive, size_t index, const char **binary);

/* Decodes the entry with exactly this key and target. The copy is the caller's, and outlives the archive. */
KPACK_API kpack_error_t kpack_get_kernel(kpack_archive_t archive, const char *binary_name, const char *arch,
                                         void **kernel_data, size_t *kernel_size);
/* Takes null too. */
KPACK_API void kpack_free_kernel(void *kernel_data);

/* The size that kpack_get_kernel would give, without decoding. AMD's library lacks this function. */
#define KPACK_HAS_GET_KERNEL_SIZE 1
KPACK_API kpack_error_t kpack_get_kernel_size(kpack_archive_t archive, const char *binary_name, const char *arch,
                                              size_t *kernel_size);

/* Calls back with each target of an archive. Stopping early is success too. user_data may be null. */
KPACK_API kpack_error_t kpack_enumerate_architectures(const char *archive_path, kpack_arch_callback_t callback,
                                                      void *user_data);

/* A cache keeps archives open. It reads the ROCM_KPACK_* variables once, here. */
KPACK_API kpack_error_t kpack_cache_create(kpack_cache_t *cache);
/* Takes null too. */
KPACK_API void kpack_cache_destroy(kpack_cache_t cache);

/* Finds and decodes the code of wrapper number co_index of a packed binary. hipk_metadata points at its whole marker.
 * arch_list names targets in order of preference; null items are skipped. The copy is the caller's, and outlives the
 * cache. */
KPACK_API kpack_error_t kpack_load_code_object(kpack_cache_t cache, const void *hipk_metadata, const char *binary_path,
                                               uint32_t co_index, const char *const *arch_list, size_t arch_count,
                                               void **code_object_out, size_t *code_object_size_out);
/* Takes null too. */
KPACK_API void kpack_free_code_object(void *code_object);

/* The file that is mapped at an address. offset_out may be null; it gets the offset in that file, or on Windows the
 * distance from the module's base. */
KPACK_API kpack_error_t kpack_discover_binary_path(const void *address_in_binary, char *path_out, size_t path_out_size,
                                                   size_t *offset_out);

#ifdef __cplusplus
}
#endif

#endif
