/* SPDX-License-Identifier: MIT */
#ifndef ROCM_KPACK_EXPORT_H
#define ROCM_KPACK_EXPORT_H

#if defined(ROCM_KPACK_STATIC)
#define KPACK_API
#elif defined(_WIN32)
#define KPACK_API __declspec(dllimport)
#else
#define KPACK_API __attribute__((visibility("default")))
#endif

#endif
