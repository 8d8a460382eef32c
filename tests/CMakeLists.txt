find_package(GTest REQUIRED CONFIG)

file(GLOB unit_sources CONFIGURE_DEPENDS unit/*.cpp)
# The recorder as a whole would hook the tests' own process.
add_executable(oddrank_unit_tests ${unit_sources} ${PROJECT_SOURCE_DIR}/tracer/recorder/echo.cpp)
target_link_libraries(oddrank_unit_tests PRIVATE oddrank_launcher_supervisor oddrank_tracer_values GTest::gmock_main)
# The tests are quick; compiling them is what takes the time.
target_compile_options(oddrank_unit_tests PRIVATE -O0)
add_test(NAME unit COMMAND oddrank_unit_tests)

add_custom_target(oddrank_tests DEPENDS oddrank_unit_tests)
add_subdirectory(standins)

if(ODDRANK_SANITIZE)
  # The recorder hooks the process that it is in, so its test is a program of its own.
  add_executable(oddrank_recorder_tests recorder/recorder_test.cpp)
  target_link_libraries(oddrank_recorder_tests PRIVATE oddrank_tracer_recorder oddrank_tracer_reader GTest::gmock_main)
  add_executable(oddrank_log_tests unit/log_test.cpp)
  target_link_libraries(oddrank_log_tests PRIVATE oddrank_tracer_reader GTest::gmock_main)
endif()
if(ODDRANK_SANITIZE STREQUAL "address")
  add_subdirectory(fuzz)
endif()
