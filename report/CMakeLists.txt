# It includes aggregator/finding.h, but links nothing of the aggregator.
add_library(oddrank_report STATIC device_listing.cpp escaping.cpp event_listing.cpp json.cpp junit.cpp text.cpp)
target_link_libraries(oddrank_report PUBLIC oddrank_log nlohmann_json::nlohmann_json PRIVATE pugixml::pugixml)
