# -O3 takes longer to compile than it is worth here.
add_compile_options($<$<CONFIG:Release>:-O2>)

# Finding, reading and analysing the logs of a run.
add_library(oddrank_runs STATIC
  analysis.cpp
  dwarf_symbolizer.cpp
  job_record.cpp
  log_finder.cpp
  log_set.cpp
  log_timeline.cpp
  progress.cpp
  rank_process.cpp
  run_folder.cpp
  stack_sampler.cpp
  status_exchange.cpp
  stored_run.cpp
  shards/examination.cpp
  shards/excerpt_stream.cpp
  shards/log_server.cpp
  shards/mpi_library.cpp
  shards/mpi_shards.cpp
  shards/surveyed_log.cpp)
target_link_libraries(oddrank_runs PUBLIC oddrank_digests oddrank_report libprotozero Threads::Threads
                                   PRIVATE oddrank_import libdw ${CMAKE_DL_LIBS})

# Collectors, and the aggregator's end of them.
add_library(oddrank_cluster STATIC
  cluster/channel.cpp
  cluster/collect_command.cpp
  cluster/collector.cpp
  cluster/examination_schedule.cpp
  cluster/gathering.cpp
  cluster/hub.cpp
  cluster/log_delivery.cpp
  cluster/network.cpp
  cluster/pulse_source.cpp
  cluster/reach.cpp
  cluster/ticket.cpp)
target_link_libraries(oddrank_cluster PUBLIC oddrank_runs PRIVATE libasio libsodium libzstd)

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
  shell.cpp)
target_link_libraries(oddrank_policy PUBLIC oddrank_runs PRIVATE tomlplusplus::tomlplusplus)

# The commands, and the watching of a job.
add_library(oddrank_launcher STATIC
  analyze_command.cpp
  build_steps.cpp
  debug_build_command.cpp
  demo_command.cpp
  diff_command.cpp
  digest_lookout.cpp
  doctor_command.cpp
  follower.cpp
  full_lookout.cpp
  installation.cpp
  job_process.cpp
  live_findings.cpp
  notices.cpp
  prepare_command.cpp
  publisher.cpp
  rendering.cpp
  run_command.cpp
  run_site.cpp
  show_command.cpp
  status_command.cpp
  summary_command.cpp
  supervisor.cpp)
target_link_libraries(oddrank_launcher PUBLIC oddrank_cluster oddrank_policy oddrank_views PRIVATE ${CMAKE_DL_LIBS})
target_compile_definitions(oddrank_launcher PRIVATE ODDRANK_CUPTI_VERSION=${ODDRANK_CUPTI_VERSION})

add_executable(oddrank
  cli/job_commands.cpp
  cli/options.cpp
  cli/reading_commands.cpp
  cli/settings_options.cpp
  cli/setup_commands.cpp
  main.cpp)
# Reading a command line takes no time, and optimising the parser takes a lot.
target_compile_options(oddrank PRIVATE $<$<CONFIG:Release>:-O1>)
target_link_libraries(oddrank PRIVATE oddrank_launcher CLI11::CLI11)
target_compile_definitions(oddrank PRIVATE ODDRANK_VERSION="${PROJECT_VERSION}")
set_target_properties(oddrank PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${ODDRANK_BUILD_HOME}/bin)
# `make gpu-bundle` puts libraries there that the other machine may lack. The old kind of path also serves theirs.
target_link_options(oddrank PRIVATE LINKER:--disable-new-dtags)
set_target_properties(oddrank PROPERTIES BUILD_RPATH $ORIGIN/../lib/bundled)
