find_package(PkgConfig QUIET)
if(PKG_CONFIG_FOUND)
  # The package's flags matter: the layout of httplib's classes depends on them.
  pkg_check_modules(HTTPLIB QUIET IMPORTED_TARGET cpp-httplib)
endif()
if(NOT HTTPLIB_FOUND)
  message(STATUS "cpp-httplib not found: leaving out serve_replies, the model suite and the HTTP "
    "tests of the cli suite. To build them, install libcpp-httplib-dev and pkg-config.")
  return()
endif()

add_library(reply_server STATIC reply_server.cpp requests.cpp responses.cpp)
target_include_directories(reply_server PUBLIC . ..)
target_link_libraries(reply_server PUBLIC autokernel_support PRIVATE PkgConfig::HTTPLIB)

add_executable(serve_replies serve_replies.cpp)
target_link_libraries(serve_replies PRIVATE reply_server)

target_precompile_headers(reply_server REUSE_FROM test_headers)
target_precompile_headers(serve_replies REUSE_FROM test_headers)
