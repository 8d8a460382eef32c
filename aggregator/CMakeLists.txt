add_library(oddrank_aggregator STATIC
  aftermath.cpp
  bufferless_replay.cpp
  busy_threads.cpp
  check_deadlock.cpp
  check_group_order.cpp
  check_mismatch.cpp
  check_missing_collective.cpp
  check_missing_message.cpp
  check_rank_failure.cpp
  check_stall.cpp
  collective_matcher.cpp
  comparison.cpp
  coverage.cpp
  diagnose.cpp
  drift.cpp
  fate.cpp
  locations.cpp
  message_matcher.cpp
  source_map.cpp
  transfers.cpp
  type_signature.cpp
  wait_graph.cpp
  world.cpp)
target_link_libraries(oddrank_aggregator PUBLIC oddrank_log)
