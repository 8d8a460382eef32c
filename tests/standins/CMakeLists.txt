# Stand-ins for CUDA 13's libraries, under the real names and built against the real headers. NCCL is NVIDIA's own.
if(NOT TARGET nccl_headers OR ODDRANK_CUPTI_VERSION LESS 130000 OR NOT CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  message(STATUS "The simulated device needs x86-64 and the headers of CUDA 13 and NCCL, so its tests will be skipped")
  return()
endif()

set(CMAKE_CXX_VISIBILITY_PRESET default)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/lib)
add_compile_options(-O0)

function(add_standin name version)
  add_library(standin_${name} SHARED ${ARGN})
  set_target_properties(standin_${name} PROPERTIES OUTPUT_NAME ${name} SOVERSION ${version})
  target_link_libraries(standin_${name} PUBLIC cupti_headers ${CMAKE_DL_LIBS})
  target_link_options(standin_${name} PRIVATE LINKER:-Bsymbolic-functions)
  if(NOT name STREQUAL cuda)
    target_link_libraries(standin_${name} PUBLIC standin_cuda)
  endif()
endfunction()

add_library(standin_runtime OBJECT runtime.cpp)
target_link_libraries(standin_runtime PRIVATE cupti_headers)

add_standin(cuda 1 driver.cpp fingerprint_kernels.cpp streams.cpp virtual_memory.cpp)
add_standin(cudart 13 $<TARGET_OBJECTS:standin_runtime>)
# Wheels such as torchvision's bring a copy of the runtime under a name of their own.
add_standin(cudart.vendored 13 $<TARGET_OBJECTS:standin_runtime>)
add_standin(cupti 13 cupti.cpp)
add_standin(nvidia-ml 1 nvml.cpp)
add_standin(cuda_adoption 1 nccl/adoption.cpp nccl/kernel.cpp)
# It reads the whole symbol table of NCCL in every process.
target_compile_options(standin_cuda_adoption PRIVATE -O1)

# PyTorch links far more than it calls. Whatever else the headers declare returns "not supported".
function(refuse_the_rest name pattern error)
  set(source "")
  foreach(header IN LISTS ARGN)
    file(READ ${header} text)
    string(REGEX MATCHALL "${pattern}" declared "${text}")
    list(APPEND functions ${declared})
  endforeach()
  list(TRANSFORM functions REPLACE "^.* ([A-Za-z0-9_]+) *\\($" "\\1")
  list(REMOVE_DUPLICATES functions)
  foreach(function IN LISTS functions)
    string(APPEND source "__attribute__((weak, visibility(\"default\"))) int ${function}(void) { return ${error}; }\n")
  endforeach()
  file(CONFIGURE OUTPUT ${name}_rest.c CONTENT "${source}")
  target_sources(standin_${name} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/${name}_rest.c)
endfunction()
refuse_the_rest(cudart " cuda[A-Z][A-Za-z0-9_]+\\(" 801 ${CUDA_INCLUDE_DIR}/cuda_runtime_api.h)
file(GLOB cupti_api ${CUPTI_INCLUDE_DIR}/cupti*.h)
refuse_the_rest(cupti " cupti[A-Z][A-Za-z0-9_]+ *\\(" 27 ${cupti_api})

foreach(name cudart cupti)
  file(CONFIGURE OUTPUT ${name}.map CONTENT "lib${name}.so.13 { global: *; };\n")
  target_link_options(standin_${name} PRIVATE LINKER:--version-script=${CMAKE_CURRENT_BINARY_DIR}/${name}.map)
endforeach()

add_library(user_plugin MODULE user_plugin.cpp)
set_target_properties(user_plugin PROPERTIES OUTPUT_NAME nccl-profiler LIBRARY_OUTPUT_DIRECTORY plugin)

# The programs are built against one NCCL and run on many, which LD_LIBRARY_PATH chooses.
find_file(NCCL_LIBRARY libnccl.so.2 HINTS ${NCCL_INCLUDE_DIR}/../lib PATH_SUFFIXES ${CMAKE_LIBRARY_ARCHITECTURE} REQUIRED)
file(GLOB program_sources CONFIGURE_DEPENDS ../gpu/*.cpp)
add_library(gpu_program OBJECT ${program_sources})
target_link_libraries(gpu_program PUBLIC cupti_headers nccl_headers)
target_compile_options(gpu_program PRIVATE -g)
add_executable(gpu_shared $<TARGET_OBJECTS:gpu_program>)
target_link_libraries(gpu_shared PRIVATE standin_cudart)
# nvcc links the runtime statically unless told otherwise.
add_executable(gpu_static $<TARGET_OBJECTS:gpu_program> $<TARGET_OBJECTS:standin_runtime>)
add_library(gpu_module MODULE $<TARGET_OBJECTS:gpu_program>)
target_link_libraries(gpu_module PRIVATE standin_cudart)
foreach(program gpu_shared gpu_static gpu_module)
  target_link_libraries(${program} PRIVATE ${NCCL_LIBRARY} standin_cupti standin_cuda_adoption)
  target_link_options(${program} PRIVATE LINKER:--no-as-needed,--enable-new-dtags)
endforeach()

add_custom_target(oddrank_standins DEPENDS gpu_shared gpu_static gpu_module standin_cudart.vendored standin_nvidia-ml
  user_plugin)
add_dependencies(oddrank_tests oddrank_standins)
