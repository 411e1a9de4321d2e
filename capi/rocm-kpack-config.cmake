# find_package(rocm-kpack) gives rocm::rocm_kpack. The prefix may be moved.
if(NOT TARGET rocm::rocm_kpack)
  get_filename_component(_kpack_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
  add_library(rocm::rocm_kpack SHARED IMPORTED)
  set_target_properties(rocm::rocm_kpack PROPERTIES INTERFACE_INCLUDE_DIRECTORIES "${_kpack_prefix}/include")
  if(WIN32)
    set_target_properties(rocm::rocm_kpack PROPERTIES
      IMPORTED_LOCATION "${_kpack_prefix}/bin/rocm_kpack.dll"
      IMPORTED_IMPLIB "${_kpack_prefix}/lib/librocm_kpack.dll.a")
  else()
    set_target_properties(rocm::rocm_kpack PROPERTIES
      IMPORTED_LOCATION "${_kpack_prefix}/lib/librocm_kpack.so.0.1.0"
      IMPORTED_SONAME librocm_kpack.so.0)
  endif()
  unset(_kpack_prefix)
endif()
