cmake_minimum_required(VERSION 3.21)
project(host C)

set(CMAKE_BUILD_WITH_INSTALL_RPATH ON)
set(CMAKE_INSTALL_RPATH "$ORIGIN/..")
add_library(host SHARED host.c)
target_include_directories(host PRIVATE ${INCLUDE_DIRS})
target_link_libraries(host PRIVATE ${LOG_LIBRARY})
