# Finding, reading and analysing the logs of a run.
add_library(oddrank_runs STATIC
  analysis.cpp
  dwarf_symbolizer.cpp
  job_record.cpp
  log_set.cpp
  log_timeline.cpp
  rank_process.cpp
  run_folder.cpp
  stack_sampler.cpp
  stored_run.cpp)
target_link_libraries(oddrank_runs PUBLIC oddrank_aggregator oddrank_report PRIVATE oddrank_import libdw)

# Watching a job.
target_sources(oddrank_launcher PRIVATE installation.cpp job_process.cpp notices.cpp run_command.cpp status_command.cpp
                                        supervisor.cpp)
