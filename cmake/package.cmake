# Lays out oddrank's folder in the build tree, and installs it.

if(SKBUILD)
  set(home oddrank)
else()
  set(home lib/oddrank)
  # Relative, so that the tree can be moved.
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/link)
  file(CREATE_LINK ../lib/oddrank/bin/oddrank ${PROJECT_BINARY_DIR}/link/oddrank SYMBOLIC)
  install(FILES ${PROJECT_BINARY_DIR}/link/oddrank DESTINATION bin)
endif()
install(TARGETS oddrank EXPORT oddrank RUNTIME DESTINATION ${home}/bin)
install(TARGETS oddrank_preload oddrank_front oddrank_tracer_injected LIBRARY DESTINATION ${home}/lib)

set(packaged_files "")
function(package_files base destination)
  list(TRANSFORM ARGN PREPEND ${base}/)
  file(GLOB files CONFIGURE_DEPENDS RELATIVE ${base} ${ARGN})
  foreach(file IN LISTS files)
    set(copy ${ODDRANK_BUILD_HOME}/${destination}${file})
    add_custom_command(OUTPUT ${copy} COMMAND ${CMAKE_COMMAND} -E copy ${base}/${file} ${copy}
                       DEPENDS ${base}/${file} VERBATIM)
    list(APPEND packaged_files ${copy})
    get_filename_component(folder ${home}/${destination}${file} DIRECTORY)
    install(FILES ${base}/${file} DESTINATION ${folder})
  endforeach()
  set(packaged_files ${packaged_files} PARENT_SCOPE)
endfunction()

package_files(${PROJECT_SOURCE_DIR}/python/oddrank "" *.py _debug/*.py _training/*.py boot/*.py)
# What is compiled later, for a Python or PyTorch that no shipped recorder fits.
package_files(${PROJECT_SOURCE_DIR} src/
              comm/c10d/* tracer/python/* tracer/torch/* tracer/values/*.h tracer/recorder/recorder.h
              tracer/base/address_map.h tracer/base/spin_lock.h tracer/base/system_calls.h
              tracer/hooking/loaded_objects.h tracer/log/argument*.h
              tracer/log/format.h tracer/log/selection.h tracer/log/tail_builder.h tracer/log/vocabulary.h)
package_files(${PROJECT_SOURCE_DIR} "" include/oddrank.h examples/halo_exchange.c examples/skipped_all_reduce.py)
package_files(${PROJECT_SOURCE_DIR}/docs "" report.schema.json)
add_custom_target(oddrank_home ALL DEPENDS ${packaged_files})

# find_package(oddrank) gives oddrank::annotations for the header, and oddrank::oddrank for the command.
add_library(oddrank_annotations INTERFACE)
set_target_properties(oddrank_annotations PROPERTIES EXPORT_NAME annotations)
target_link_libraries(oddrank_annotations INTERFACE ${CMAKE_DL_LIBS})
if(SKBUILD)
  set(prefix ${home}/)
else()
  set(prefix "")
  install(FILES include/oddrank.h DESTINATION include)
endif()
install(TARGETS oddrank_annotations EXPORT oddrank INCLUDES DESTINATION ${prefix}include)
install(EXPORT oddrank NAMESPACE oddrank:: FILE oddrankConfig.cmake DESTINATION ${prefix}lib/cmake/oddrank)
include(CMakePackageConfigHelpers)
write_basic_package_version_file(${PROJECT_BINARY_DIR}/oddrankConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/oddrankConfigVersion.cmake DESTINATION ${prefix}lib/cmake/oddrank)
