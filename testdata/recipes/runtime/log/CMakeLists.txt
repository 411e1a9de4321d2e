cmake_minimum_required(VERSION 3.21)
project(log C)
add_library(log SHARED log.c)
