find_package(tomlplusplus QUIET)
if(NOT tomlplusplus_FOUND)
  message(FATAL_ERROR "A library is missing. On Debian or Ubuntu: apt-get install libtomlplusplus-dev")
endif()

add_library(oddrank_launcher STATIC
  analyze_command.cpp
  build_steps.cpp
  debug_build_command.cpp
  demo_command.cpp
  diff_command.cpp
  doctor_command.cpp
  prepare_command.cpp
  publisher.cpp
  rendering.cpp
  show_command.cpp
  summary_command.cpp)
include(runs.cmake)
add_subdirectory(import)
add_subdirectory(views)

# Which runs pass: settings, suppressions and the baseline.
add_library(oddrank_policy STATIC
  baseline/baseline_file.cpp
  baseline/changes.cpp
  baseline/measure.cpp
  policy.cpp
  settings/settings_file.cpp
  settings/suggestion.cpp
  settings/suppressions.cpp
  settings/toml_file.cpp
  shell.cpp
  source_line.cpp)
target_link_libraries(oddrank_policy PUBLIC oddrank_runs PRIVATE tomlplusplus::tomlplusplus)

target_link_libraries(oddrank_launcher PUBLIC oddrank_policy oddrank_runs oddrank_views PRIVATE ${CMAKE_DL_LIBS})
target_compile_definitions(oddrank_launcher PRIVATE ODDRANK_CUPTI_VERSION=${ODDRANK_CUPTI_VERSION})

add_executable(oddrank
  cli/job_commands.cpp
  cli/options.cpp
  cli/reading_commands.cpp
  cli/settings_options.cpp
  cli/setup_commands.cpp
  main.cpp)
# Reading a command line takes no time, and optimising the parser takes a lot.
target_compile_options(oddrank PRIVATE -O1)
target_link_libraries(oddrank PRIVATE oddrank_launcher CLI11::CLI11)
target_compile_definitions(oddrank PRIVATE ODDRANK_VERSION="${PROJECT_VERSION}")
set_target_properties(oddrank PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${ODDRANK_BUILD_HOME}/bin)
# `make gpu-bundle` puts libraries there that the other machine may lack. The old kind of path also serves theirs.
target_link_options(oddrank PRIVATE LINKER:--disable-new-dtags)
set_target_properties(oddrank PROPERTIES BUILD_RPATH $ORIGIN/../lib/bundled)
