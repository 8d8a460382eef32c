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
install(TARGETS oddrank RUNTIME DESTINATION ${home}/bin)
install(TARGETS oddrank_preload LIBRARY DESTINATION ${home}/lib)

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

package_files(${PROJECT_SOURCE_DIR}/python/oddrank "" *.py boot/*.py)
# What is compiled later, for the user's own Python and PyTorch.
package_files(${PROJECT_SOURCE_DIR} src/
              comm/c10d/* tracer/python/* tracer/torch/* tracer/recorder/recorder.h tracer/recorder/loaded_objects.h
              tracer/log/argument*.h tracer/log/format.h tracer/log/selection.h tracer/log/spin_lock.h tracer/log/tail_builder.h
  tracer/log/vocabulary.h tracer/values/*.h)
package_files(${PROJECT_SOURCE_DIR} "" include/oddrank.h)
if(NOT SKBUILD)
  install(FILES include/oddrank.h DESTINATION include)
endif()
add_custom_target(oddrank_home ALL DEPENDS ${packaged_files})
