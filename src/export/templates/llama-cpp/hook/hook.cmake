# llama.cpp's ggml-cuda/CMakeLists.txt includes this at its end.

# install.py writes these lists.
foreach(name libraries fitted_files fitted_hashes)
  file(STRINGS ${CMAKE_CURRENT_LIST_DIR}/${name}.txt autokernel_${name})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS autokernel/hook/${name}.txt)
endforeach()

# The hook was fitted to these files and timed against them.
set(autokernel_hashes "")
foreach(name IN LISTS autokernel_fitted_files)
  if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/${name})
    file(SHA256 ${CMAKE_CURRENT_SOURCE_DIR}/${name} hash)
    list(APPEND autokernel_hashes ${hash})
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${name})
  endif()
endforeach()
if(NOT autokernel_hashes STREQUAL autokernel_fitted_hashes)
  message(WARNING "llama.cpp has changed since autokernel's kernels were installed, so this build "
    "leaves them out. Run the export's install.py again.")
  return()
endif()

function(add_autokernel_library name)
  # llama.cpp's C++17 would override the library's C++20.
  foreach(language CXX CUDA)
    unset(CMAKE_${language}_STANDARD)
    unset(CMAKE_${language}_STANDARD_REQUIRED)
  endforeach()
  add_subdirectory(autokernel/kernels/${name})
  # With a new include folder, all of the back end would be compiled again.
  set_property(TARGET ${name} PROPERTY INTERFACE_INCLUDE_DIRECTORIES "")
  target_link_libraries(ggml-cuda PRIVATE ${name})
endfunction()

foreach(name IN LISTS autokernel_libraries)
  add_autokernel_library(${name})
endforeach()

add_library(autokernel-hook OBJECT autokernel/hook/choice.cc autokernel/hook/kernels.cc)
set_target_properties(autokernel-hook PROPERTIES
  POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)
target_include_directories(autokernel-hook PRIVATE ..)
target_link_libraries(autokernel-hook PRIVATE ggml-base)
target_sources(ggml-cuda PRIVATE $<TARGET_OBJECTS:autokernel-hook>)
set_property(SOURCE mmvq.cu mmq-few.cu APPEND PROPERTY COMPILE_DEFINITIONS GGML_AUTOKERNEL)

add_executable(autokernel-time EXCLUDE_FROM_ALL autokernel/hook/time.cc)
set_target_properties(autokernel-time PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY $<1:${CMAKE_BINARY_DIR}/bin>)
target_link_libraries(autokernel-time PRIVATE ggml)
