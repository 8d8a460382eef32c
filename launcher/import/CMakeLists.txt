add_library(oddrank_import STATIC all_to_all_totals.cpp counterparts.cpp dump.cpp dump_files.cpp dump_report.cpp
  flight_recorder.cpp imported_job.cpp json_parser.cpp operations.cpp pickle_parser.cpp replay.cpp)
target_link_libraries(oddrank_import PUBLIC oddrank_aggregator oddrank_report)
