# -O3 takes longer to compile than it is worth here.
add_compile_options($<$<CONFIG:Release>:-O2>)

# It includes aggregator/result/finding.h, but links nothing of the aggregator.
add_library(oddrank_report STATIC
  device_listing.cpp
  divergence.cpp
  escaping.cpp
  event_listing.cpp
  github.cpp
  json.cpp
  junit.cpp
  markdown.cpp
  module_table.cpp
  operator_listing.cpp
  sarif.cpp
  source_tree.cpp
  status.cpp
  text.cpp)
set_target_properties(oddrank_report PROPERTIES UNITY_BUILD_BATCH_SIZE 16)
target_link_libraries(oddrank_report PUBLIC oddrank_log nlohmann_json::nlohmann_json PRIVATE pugixml::pugixml)
target_compile_definitions(oddrank_report PRIVATE ODDRANK_VERSION="${PROJECT_VERSION}")

add_subdirectory(html)
add_subdirectory(perfetto)
