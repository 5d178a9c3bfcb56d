# `cmake --install`, and the tarball and .deb that `cpack` makes.
include(GNUInstallDirs)

install(TARGETS autokernel COMPONENT program)
install(FILES scripts/completion.bash RENAME autokernel
  DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions COMPONENT program)
install(FILES README.md CHANGELOG.md LICENSE TYPE DOC COMPONENT program OPTIONAL)
install(DIRECTORY docs TYPE DOC COMPONENT program)

# An installed binary must outlive the checkout that scripts/setup unpacked NVRTC into.
if(cuda_root STREQUAL "${PROJECT_SOURCE_DIR}/.toolkit")
  install(DIRECTORY .toolkit/ DESTINATION lib/autokernel/toolkit COMPONENT toolkit
    REGEX "\\.alt\\.|\\.a$" EXCLUDE)
endif()

# The packages leave the toolkit out: it is NVIDIA's to distribute.
set(CPACK_INSTALL_CMAKE_PROJECTS ${PROJECT_BINARY_DIR} ${PROJECT_NAME} program /)
set(CPACK_GENERATOR TGZ)
find_program(DPKG_SHLIBDEPS dpkg-shlibdeps)
find_program(FILE_PROGRAM file)
if(DPKG_SHLIBDEPS AND FILE_PROGRAM)
  list(APPEND CPACK_GENERATOR DEB)
endif()
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR})
set(CPACK_PACKAGE_FILE_NAME ${PROJECT_NAME}-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_CONTACT ${PROJECT_NAME})
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION "Needs NVRTC, from the CUDA Toolkit, conda or pip.")
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "ca-certificates, g++")
include(CPack)
