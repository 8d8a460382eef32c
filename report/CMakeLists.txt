add_folder(report STATIC USES aggregator/result PUBLIC nlohmann_json::nlohmann_json PRIVATE pugixml::pugixml)
target_compile_definitions(oddrank_report PRIVATE ODDRANK_VERSION="${PROJECT_VERSION}")
add_folder(report/listings STATIC USES aggregator report)
add_folder(report/perfetto STATIC USES report PRIVATE libprotozero)

add_folder(report/html STATIC USES report)
# The page is one file, so its style and its script are compiled into the command.
file(READ html/page.css ODDRANK_PAGE_STYLE)
file(READ html/page.js ODDRANK_PAGE_SCRIPT)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS html/page.css html/page.js)
configure_file(html/page_assets.h.in page_assets.h @ONLY)
target_include_directories(oddrank_report_html PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
