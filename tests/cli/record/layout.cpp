// Compiles only if the recorder's tables agree with AMD's headers.
#include <cstddef>
#include <hsa/hsa_api_trace.h>
#include <hsa/hsa_ven_amd_loader.h>
#include <type_traits>

#include "rocr.h"

// Two functions are called alike if their results and parameters are, one by one, pointers or values of one size.
template <typename A, typename B>
constexpr bool passed_alike = sizeof(A) == sizeof(B) && std::is_pointer_v<A> == std::is_pointer_v<B>;
template <typename A, typename... As, typename B, typename... Bs>
constexpr bool called_alike(A (*)(As...), B (*)(Bs...)) {
  return passed_alike<A, B> && (passed_alike<As, Bs> && ...);
}

#define SAME(Ours, ours, Theirs, theirs)                           \
  static_assert(offsetof(Ours, ours) == offsetof(Theirs, theirs)); \
  static_assert(called_alike(decltype(Ours::ours)(), decltype(Theirs::theirs)()))

SAME(rocr_core, agent_get_info, CoreApiTable, hsa_agent_get_info_fn);
SAME(rocr_core, deserialize, CoreApiTable, hsa_code_object_deserialize_fn);
SAME(rocr_core, get_extension_table, CoreApiTable, hsa_system_get_major_extension_table_fn);
SAME(rocr_core, read_file, CoreApiTable, hsa_code_object_reader_create_from_file_fn);
SAME(rocr_core, read_memory, CoreApiTable, hsa_code_object_reader_create_from_memory_fn);
SAME(rocr_core, load, CoreApiTable, hsa_executable_load_agent_code_object_fn);
SAME(rocr_loader, read_file_part, hsa_ven_amd_loader_1_03_pfn_t,
     hsa_ven_amd_loader_code_object_reader_create_from_file_with_offset_size);

static_assert(offsetof(rocr_api, core) == offsetof(HsaApiTable, core_));
static_assert(int(ROCR_SUCCESS) == HSA_STATUS_SUCCESS);
static_assert(int(ROCR_AGENT_NAME) == HSA_AGENT_INFO_NAME);
static_assert(int(ROCR_LOADER_EXTENSION) == HSA_EXTENSION_AMD_LOADER);
