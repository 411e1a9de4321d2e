cmake_minimum_required(VERSION 3.21)
project(controller C)

list(TRANSFORM SOURCE_DIRS APPEND /*.c)
file(GLOB sources ${SOURCE_DIRS})
add_executable(controller main.c ${sources})
target_include_directories(controller PRIVATE ${INCLUDE_DIRS})

if(CMAKE_CROSSCOMPILING)
  add_library(dispatcher SHARED dispatcher.c)
endif()
