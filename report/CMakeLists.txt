# It includes aggregator/finding.h, but links nothing of the aggregator.
add_library(oddrank_report STATIC device_listing.cpp divergence.cpp escaping.cpp event_listing.cpp json.cpp junit.cpp
  module_table.cpp operator_listing.cpp text.cpp)
target_link_libraries(oddrank_report PUBLIC oddrank_log nlohmann_json::nlohmann_json PRIVATE pugixml::pugixml)
