cmake_minimum_required(VERSION 3.21)
project(context C)
add_library(context SHARED context.c)
