if(NOT TARGET cupti_headers)
  return()
endif()

add_library(oddrank_cuda OBJECT
  activity.cpp
  cupti_client.cpp
  cupti_library.cpp
  device_fingerprints.cpp
  kernel_compiler.cpp
  memory_callbacks.cpp
  order_callbacks.cpp
  sampling.cpp
  work_callbacks.cpp)
target_link_libraries(oddrank_cuda PRIVATE oddrank_recorder oddrank_guest cupti_headers)

set(kernel_sources ${PROJECT_SOURCE_DIR}/tracer/values/fingerprint_core.h ${CMAKE_CURRENT_SOURCE_DIR}/fingerprint_kernel.cu)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${kernel_sources})
set(source "")
foreach(path IN LISTS kernel_sources)
  file(READ ${path} text)
  string(APPEND source "${text}")
endforeach()
file(CONFIGURE OUTPUT fingerprint_source.inc CONTENT "R\"source(@source@)source\"\n" @ONLY)
target_include_directories(oddrank_cuda PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
