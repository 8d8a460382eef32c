# -O3 takes longer to compile than it is worth here.
add_compile_options($<$<CONFIG:Release>:-O2>)

add_library(oddrank_aggregator STATIC
  aftermath.cpp
  bufferless_replay.cpp
  busy_threads.cpp
  check_crossing.cpp
  check_deadlock.cpp
  check_device_timeout.cpp
  check_group_order.cpp
  check_launch_order.cpp
  check_lost_node.cpp
  check_memory.cpp
  check_mismatch.cpp
  check_missing_collective.cpp
  check_missing_message.cpp
  check_non_finite.cpp
  check_rank_failure.cpp
  check_recompilation.cpp
  check_replicas.cpp
  check_roster.cpp
  check_sharding.cpp
  check_stall.cpp
  check_straggler.cpp
  collective_matcher.cpp
  comparison.cpp
  coverage.cpp
  crossings.cpp
  device_graph.cpp
  device_queue.cpp
  device_summary.cpp
  diagnose.cpp
  drift.cpp
  fate.cpp
  first_cause.cpp
  host_waits.cpp
  layout_matcher.cpp
  locations.cpp
  message_matcher.cpp
  module_totals.cpp
  operator_alignment.cpp
  overview.cpp
  replica_matcher.cpp
  sequence_alignment.cpp
  setting_differences.cpp
  source_map.cpp
  taint_tracker.cpp
  transfers.cpp
  type_signature.cpp
  wait_graph.cpp
  world.cpp
  world_devices.cpp
  world_values.cpp)
target_link_libraries(oddrank_aggregator PUBLIC oddrank_log)

# What lets logs be compared where they lie, and most of them go unread.
add_library(oddrank_digests STATIC
  digests/clock_alignment.cpp
  digests/excerpt.cpp
  digests/glossary.cpp
  digests/pulse.cpp
  digests/record_feeder.cpp
  digests/survey.cpp
  digests/tally.cpp)
target_link_libraries(oddrank_digests PUBLIC oddrank_aggregator)
