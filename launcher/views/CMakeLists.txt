add_library(oddrank_views STATIC views.cpp)
target_link_libraries(oddrank_views PUBLIC oddrank_runs)
