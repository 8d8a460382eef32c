cmake_minimum_required(VERSION 3.22)
project(oddrank VERSION 0.1.0 LANGUAGES C CXX)

option(ODDRANK_BUILD_TESTS "Build the tests" OFF)
option(ODDRANK_BUILD_BENCHMARKS "Build the benchmarks" OFF)

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# GCC 12 reports overlaps in std::string that are not there.
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers $<$<CXX_COMPILER_ID:GNU>:-Wno-restrict>)
include_directories(${PROJECT_SOURCE_DIR})

# Everything that oddrank needs at run time lies in one relocatable folder, which is also the Python package.
set(ODDRANK_BUILD_HOME ${PROJECT_BINARY_DIR}/oddrank)

include(cmake/dependencies.cmake)
add_subdirectory(tracer)
add_subdirectory(comm)
add_subdirectory(aggregator)
add_subdirectory(report)
add_subdirectory(launcher)
include(cmake/package.cmake)

if(ODDRANK_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(ODDRANK_BUILD_BENCHMARKS)
  add_subdirectory(benchmarks)
endif()
