# A made-up stand-in for a llama.cpp checkout, with only the names that the hook uses. Its "card" is
# the host, so it takes a rehearsal's export.
cmake_minimum_required(VERSION 3.22)
project(stand_in LANGUAGES CXX)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)

add_library(ggml-base INTERFACE)
target_include_directories(ggml-base INTERFACE ggml/include)
add_library(ggml ALIAS ggml-base)
add_subdirectory(ggml/src/ggml-cuda)
