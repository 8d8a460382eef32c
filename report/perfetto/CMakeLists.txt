find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_writer.hpp)
if(NOT PROTOZERO_INCLUDE_DIR)
  message(FATAL_ERROR "Libraries are missing. On Debian or Ubuntu: apt-get install libprotozero-dev")
endif()

add_library(oddrank_perfetto STATIC rank_timeline.cpp trace_writer.cpp)
target_include_directories(oddrank_perfetto SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR})
target_link_libraries(oddrank_perfetto PUBLIC oddrank_report)
