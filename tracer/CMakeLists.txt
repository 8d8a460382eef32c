# Code for the traced process has no exceptions, so it never joins in the unwinding of the program's.
add_library(oddrank_guest INTERFACE)
target_compile_options(oddrank_guest INTERFACE -fno-exceptions -fno-plt -fasynchronous-unwind-tables
                                               -ffunction-sections -fdata-sections)

add_library(oddrank_log_writer STATIC log/process_info.cpp log/schema.cpp log/writer.cpp)
target_link_libraries(oddrank_log_writer PRIVATE oddrank_guest)

add_library(oddrank_log STATIC log/decoder.cpp log/dictionary.cpp log/log_file.cpp log/notation.cpp
                               log/operator_trace.cpp log/packer.cpp log/reader.cpp)
target_link_libraries(oddrank_log PUBLIC fmt::fmt oddrank_log_writer PRIVATE libzstd)

add_library(oddrank_recorder OBJECT
  device/bypasses.cpp
  device/driver.cpp
  device/event_watch.cpp
  device/graphs.cpp
  device/launches.cpp
  device/program_calls.cpp
  device/runtime_hooks.cpp
  device/stream_order.cpp
  recorder/definitions.cpp
  recorder/fatal_signals.cpp
  recorder/imports.cpp
  recorder/life_log.cpp
  recorder/log_folder.cpp
  recorder/memory_ledger.cpp
  recorder/native_stack.cpp
  recorder/process_hooks.cpp
  recorder/process_recorder.cpp
  recorder/regions.cpp
  recorder/site_cache.cpp
  recorder/symbols.cpp
  recorder/thread_state.cpp)
target_link_libraries(oddrank_recorder PUBLIC oddrank_log_writer ${CMAKE_DL_LIBS} PRIVATE oddrank_guest)

add_library(oddrank_values OBJECT values/fingerprint.cpp)
target_link_libraries(oddrank_values PRIVATE oddrank_guest)
target_compile_options(oddrank_values PRIVATE -O3 -Wno-psabi -fno-strict-aliasing -ffp-contract=off)
