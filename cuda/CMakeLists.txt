add_folder(cuda/streams OBJECT GUEST USES tracer/recorder)

if(NOT TARGET cupti_headers)
  return()
endif()

add_folder(cuda/cupti OBJECT GUEST USES cuda/streams PRIVATE cupti_headers)
add_folder(cuda/fingerprint OBJECT GUEST USES cuda/cupti tracer/values PRIVATE cupti_headers)

set(kernel_sources ${PROJECT_SOURCE_DIR}/tracer/values/fingerprint_core.h
                   ${CMAKE_CURRENT_SOURCE_DIR}/fingerprint/fingerprint_kernel.cu)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${kernel_sources})
set(source "")
foreach(path IN LISTS kernel_sources)
  file(READ ${path} text)
  string(APPEND source "${text}")
endforeach()
file(CONFIGURE OUTPUT fingerprint_source.inc CONTENT "R\"source(@source@)source\"\n" @ONLY)
target_include_directories(oddrank_cuda_fingerprint PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
