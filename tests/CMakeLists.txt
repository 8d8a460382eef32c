find_package(GTest REQUIRED CONFIG)

file(GLOB unit_sources CONFIGURE_DEPENDS unit/*.cpp)
add_executable(oddrank_unit_tests ${unit_sources})
target_link_libraries(oddrank_unit_tests PRIVATE oddrank_launcher oddrank_import oddrank_values GTest::gmock_main)
# The tests are quick; compiling them is what takes the time.
target_compile_options(oddrank_unit_tests PRIVATE -O0)
add_test(NAME unit COMMAND oddrank_unit_tests)

add_custom_target(oddrank_tests DEPENDS oddrank_unit_tests)
add_subdirectory(standins)

