cmake_minimum_required(VERSION 3.21)
project(kernel NONE)

if(DEVICE_COMPILER)
  list(TRANSFORM INCLUDE_DIRS PREPEND -I)
  add_custom_command(OUTPUT kernel.bin DEPENDS kernel.c
    COMMAND ${DEVICE_COMPILER} ${INCLUDE_DIRS} -include ${ISA_DIR}/isa.h ${CMAKE_SOURCE_DIR}/kernel.c -o kernel.bin)
  add_custom_target(kernel ALL DEPENDS kernel.bin)
else()
  enable_language(C)
  add_library(kernel SHARED kernel.c)
  target_include_directories(kernel PRIVATE ${INCLUDE_DIRS})
endif()
