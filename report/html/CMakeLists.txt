# The page is one file, so its style and its script are compiled into the command.
file(READ page.css ODDRANK_PAGE_STYLE)
file(READ page.js ODDRANK_PAGE_SCRIPT)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS page.css page.js)
configure_file(page_assets.h.in page_assets.h @ONLY)

add_library(oddrank_html STATIC findings_section.cpp grid_section.cpp memory_section.cpp modules_section.cpp page.cpp
  sharding_section.cpp waits_section.cpp)
target_include_directories(oddrank_html PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(oddrank_html PUBLIC oddrank_report)
