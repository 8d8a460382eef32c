find_package(GTest REQUIRED CONFIG)

add_executable(oddrank_unit_tests
  unit/collective_test.cpp
  unit/deadlock_test.cpp
  unit/device_test.cpp
  unit/failure_test.cpp
  unit/fingerprint_test.cpp
  unit/log_test.cpp
  unit/message_test.cpp
  unit/operator_test.cpp
  unit/property_test.cpp
  unit/report_test.cpp
  unit/script.cpp
  unit/signature_test.cpp
  unit/silent_fault_test.cpp)
target_link_libraries(oddrank_unit_tests PRIVATE oddrank_aggregator oddrank_report oddrank_values GTest::gmock_main)
# The tests are quick; compiling them is what takes the time.
target_compile_options(oddrank_unit_tests PRIVATE -O0)
add_test(NAME unit COMMAND oddrank_unit_tests)

add_custom_target(oddrank_tests DEPENDS oddrank_unit_tests)
add_subdirectory(standins)

