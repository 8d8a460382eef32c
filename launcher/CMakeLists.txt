add_library(oddrank_launcher STATIC
  analysis.cpp
  analyze_command.cpp
  build_steps.cpp
  debug_build_command.cpp
  diff_command.cpp
  doctor_command.cpp
  dwarf_symbolizer.cpp
  installation.cpp
  job_process.cpp
  job_record.cpp
  log_set.cpp
  log_timeline.cpp
  notices.cpp
  prepare_command.cpp
  rank_process.cpp
  run_command.cpp
  run_folder.cpp
  shell.cpp
  show_command.cpp
  stack_sampler.cpp
  stored_run.cpp
  summary_command.cpp
  supervisor.cpp)
target_link_libraries(oddrank_launcher PUBLIC oddrank_aggregator oddrank_report PRIVATE libdw ${CMAKE_DL_LIBS})
target_compile_definitions(oddrank_launcher PRIVATE ODDRANK_CUPTI_VERSION=${ODDRANK_CUPTI_VERSION})

add_executable(oddrank main.cpp)
target_link_libraries(oddrank PRIVATE oddrank_launcher CLI11::CLI11)
target_compile_definitions(oddrank PRIVATE ODDRANK_VERSION="${PROJECT_VERSION}")
set_target_properties(oddrank PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${ODDRANK_BUILD_HOME}/bin)
# `make gpu-bundle` puts libraries there that the other machine may lack. The old kind of path also serves theirs.
target_link_options(oddrank PRIVATE LINKER:--disable-new-dtags)
set_target_properties(oddrank PROPERTIES BUILD_RPATH $ORIGIN/../lib/bundled)
