cmake_minimum_required(VERSION 3.21)
project(saxpy CXX)

add_library(saxpy SHARED saxpy.cpp)
set_target_properties(saxpy PROPERTIES VERSION 1.0 SOVERSION 1)

if(CMAKE_CXX_COMPILER MATCHES "hipcc$")
  find_package(hip REQUIRED)
  target_link_libraries(saxpy PRIVATE hip::device)
else()
  # Plain clang needs no ROCm for a kernel that uses none of its libraries.
  list(TRANSFORM GPU_TARGETS PREPEND --offload-arch=)
  target_compile_options(saxpy PRIVATE -xhip -nogpuinc -nogpulib ${GPU_TARGETS})
endif()
