# Stand-ins for NVIDIA's libraries, under the real names and built against the real headers.
if(NOT TARGET cupti_headers OR NOT TARGET nccl_headers)
  message(STATUS "The headers of CUPTI or NCCL are missing, so the tests of those parts will be skipped")
  return()
endif()

set(CMAKE_CXX_VISIBILITY_PRESET default)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/lib)
add_compile_options(-O0)
file(STRINGS ${CUDA_INCLUDE_DIR}/cuda.h definition REGEX "^#define CUDA_VERSION ")
string(REGEX MATCH "[0-9][0-9]" cuda_major "${definition}")

function(add_standin name version)
  add_library(standin_${name} SHARED ${ARGN})
  set_target_properties(standin_${name} PROPERTIES OUTPUT_NAME ${name} SOVERSION ${version})
  target_link_libraries(standin_${name} PUBLIC cupti_headers nccl_headers ${CMAKE_DL_LIBS})
  if(NOT name STREQUAL cuda)
    target_link_libraries(standin_${name} PUBLIC standin_cuda)
  endif()
endfunction()

add_library(standin_runtime OBJECT runtime.cpp)
target_link_libraries(standin_runtime PRIVATE cupti_headers)

add_standin(cuda 1 driver.cpp streams.cpp)
add_standin(cudart ${cuda_major} $<TARGET_OBJECTS:standin_runtime>)
add_standin(cupti ${cuda_major} cupti.cpp)
add_standin(nccl 2 nccl_communicators.cpp nccl_plugin.cpp nccl_transfers.cpp)
file(CONFIGURE OUTPUT runtime.map CONTENT "libcudart.so.${cuda_major} { global: *; };\n")
target_link_options(standin_cudart PRIVATE LINKER:--version-script=${CMAKE_CURRENT_BINARY_DIR}/runtime.map,-Bsymbolic)

add_library(user_plugin MODULE user_plugin.cpp)
set_target_properties(user_plugin PROPERTIES OUTPUT_NAME nccl-profiler LIBRARY_OUTPUT_DIRECTORY plugin)

add_library(gpu_program OBJECT ../gpu/program.cpp)
target_link_libraries(gpu_program PUBLIC cupti_headers nccl_headers)
target_compile_options(gpu_program PRIVATE -g)
add_executable(gpu_shared $<TARGET_OBJECTS:gpu_program>)
target_link_libraries(gpu_shared PRIVATE standin_nccl standin_cudart standin_cupti)
# nvcc links the runtime statically unless told otherwise.
add_executable(gpu_static $<TARGET_OBJECTS:gpu_program> $<TARGET_OBJECTS:standin_runtime>)
target_link_libraries(gpu_static PRIVATE standin_nccl standin_cupti)

add_custom_target(oddrank_standins DEPENDS gpu_shared gpu_static user_plugin)
add_dependencies(oddrank_tests oddrank_standins)
