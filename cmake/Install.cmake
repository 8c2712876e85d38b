# `cmake --install`: the program, and the C++ SDK for `find_package(gatherd)`.
include(CMakePackageConfigHelpers)
set(config_dir "${CMAKE_INSTALL_LIBDIR}/cmake/gatherd")

foreach(name client tensor worker server launch transport record os core proto base)
  set_target_properties(gatherd_${name} PROPERTIES EXPORT_NAME ${name})
  install(TARGETS gatherd_${name} EXPORT gatherd INCLUDES DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
endforeach()
set_target_properties(gatherd PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS gatherd)
install(EXPORT gatherd FILE gatherdTargets.cmake NAMESPACE gatherd:: DESTINATION "${config_dir}")

configure_package_config_file(cmake/gatherdConfig.cmake.in gatherdConfig.cmake
  INSTALL_DESTINATION "${config_dir}" PATH_VARS CMAKE_INSTALL_BINDIR)
write_basic_package_version_file(gatherdConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/installed_program.cpp
  "${gatherd_BINARY_DIR}/gatherdConfig.cmake" "${gatherd_BINARY_DIR}/gatherdConfigVersion.cmake"
  DESTINATION "${config_dir}")
