# embed_folders(TARGET FOLDER...) compiles every file under the folders into TARGET, for
# support/embedded.hpp to serve. The assembler reads the files, so a change costs no parsing.
function(embed_folders target)
  list(TRANSFORM ARGN PREPEND ${PROJECT_SOURCE_DIR}/)
  list(TRANSFORM ARGN APPEND /*)
  file(GLOB_RECURSE paths CONFIGURE_DEPENDS ${ARGN})
  list(FILTER paths EXCLUDE REGEX "/__pycache__/|/\\.[^/]*$")
  list(SORT paths)

  # Each entry is a path and its text, both ended by a NUL; an empty path ends the table.
  set(entries "")
  foreach(path IN LISTS paths)
    file(RELATIVE_PATH name ${PROJECT_SOURCE_DIR} ${path})
    string(APPEND entries ".asciz \"${name}\"\n.incbin \"${path}\"\n.byte 0\n")
  endforeach()
  set(source ${PROJECT_BINARY_DIR}/embedded_table.cpp)
  file(CONFIGURE OUTPUT ${source} @ONLY CONTENT [[
asm(R"table(
.pushsection .rodata
.global autokernel_embedded_table
autokernel_embedded_table:
@entries@.byte 0
.popsection
)table");
]])
  set_source_files_properties(${source} PROPERTIES
    OBJECT_DEPENDS "${paths}" SKIP_UNITY_BUILD_INCLUSION ON SKIP_PRECOMPILE_HEADERS ON)
  target_sources(${target} PRIVATE ${source})
endfunction()
