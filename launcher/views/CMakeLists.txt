add_library(oddrank_views STATIC activity_views.cpp call_tracker.cpp clock_alignment.cpp export_command.cpp grid_view.cpp
  html_report.cpp recent_calls.cpp sharding_view.cpp wait_view.cpp)
target_link_libraries(oddrank_views PUBLIC oddrank_runs PRIVATE oddrank_html oddrank_perfetto)
