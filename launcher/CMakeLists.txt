add_library(oddrank_launcher STATIC
  analyze_command.cpp
  build_steps.cpp
  debug_build_command.cpp
  diff_command.cpp
  doctor_command.cpp
  prepare_command.cpp
  publisher.cpp
  shell.cpp
  show_command.cpp
  summary_command.cpp)
include(runs.cmake)
add_subdirectory(import)
add_subdirectory(views)
target_link_libraries(oddrank_launcher PUBLIC oddrank_runs oddrank_views PRIVATE ${CMAKE_DL_LIBS})
target_compile_definitions(oddrank_launcher PRIVATE ODDRANK_CUPTI_VERSION=${ODDRANK_CUPTI_VERSION})

add_executable(oddrank main.cpp)
target_link_libraries(oddrank PRIVATE oddrank_launcher CLI11::CLI11)
target_compile_definitions(oddrank PRIVATE ODDRANK_VERSION="${PROJECT_VERSION}")
set_target_properties(oddrank PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${ODDRANK_BUILD_HOME}/bin)
# `make gpu-bundle` puts libraries there that the other machine may lack. The old kind of path also serves theirs.
target_link_options(oddrank PRIVATE LINKER:--disable-new-dtags)
set_target_properties(oddrank PROPERTIES BUILD_RPATH $ORIGIN/../lib/bundled)
