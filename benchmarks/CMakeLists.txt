find_package(benchmark REQUIRED)

add_executable(oddrank_record_benchmark record_cost.cpp)
target_link_libraries(oddrank_record_benchmark PRIVATE oddrank_preload oddrank_tracer_log benchmark::benchmark)
add_executable(oddrank_fingerprint_benchmark fingerprint_cost.cpp)
target_link_libraries(oddrank_fingerprint_benchmark PRIVATE oddrank_tracer_values benchmark::benchmark)
target_compile_options(oddrank_fingerprint_benchmark PRIVATE -O3)
add_custom_target(oddrank_benchmarks DEPENDS oddrank_record_benchmark oddrank_fingerprint_benchmark)

if(TARGET cupti_headers AND TARGET nccl_headers)
  add_library(null_nvidia SHARED null_nvidia.cpp)
  # Under the name of the driver, without which oddrank leaves CUPTI alone.
  set_target_properties(null_nvidia PROPERTIES CXX_VISIBILITY_PRESET default OUTPUT_NAME cuda)
  target_link_libraries(null_nvidia PUBLIC cupti_headers nccl_headers ${CMAKE_DL_LIBS})
  add_executable(oddrank_device_benchmark device_cost.cpp)
  target_link_libraries(oddrank_device_benchmark PRIVATE null_nvidia benchmark::benchmark)
  add_dependencies(oddrank_benchmarks oddrank_device_benchmark)
endif()

add_subdirectory(generator)
