# Finds NVIDIA's headers, in the CUDA Toolkit or in the wheels that PyTorch installs. Nothing is linked against them.
option(ODDRANK_USE_CUDA "Use the headers of CUDA, CUPTI and NCCL if they are found" ON)
set(ODDRANK_CUPTI_VERSION 0)
if(NOT ODDRANK_USE_CUDA)
  return()
endif()

find_program(ODDRANK_PYTHON NAMES ${Python_EXECUTABLE} python3 NO_CACHE)
set(wheels "")
if(ODDRANK_PYTHON)
  execute_process(COMMAND ${ODDRANK_PYTHON} -c "import sysconfig; print(sysconfig.get_path('purelib'), end='')"
                  OUTPUT_VARIABLE packages ERROR_QUIET)
  file(GLOB wheels ${packages}/nvidia/*/include)
  # NVIDIA's runtime wheel lacks the crt folder that its own headers include. Triton's has it.
  list(APPEND wheels ${packages}/triton/backends/nvidia/include)
endif()

# The wheels come first: they are what a PyTorch job will load.
set(folders ${wheels})
foreach(toolkit ${CUDAToolkit_ROOT} $ENV{CUDA_HOME} $ENV{CUDA_PATH} /usr/local/cuda /opt/cuda)
  list(APPEND folders ${toolkit}/include ${toolkit}/extras/CUPTI/include)
endforeach()
find_path(CUDA_INCLUDE_DIR cuda_runtime_api.h HINTS ${folders})
find_path(CUDA_CRT_INCLUDE_DIR crt/host_defines.h HINTS ${CUDA_INCLUDE_DIR} ${folders})
find_path(CUPTI_INCLUDE_DIR cupti.h HINTS ${CUDA_INCLUDE_DIR} ${folders})
find_path(NCCL_INCLUDE_DIR nccl.h HINTS $ENV{NCCL_HOME}/include ${folders})

function(add_headers target folder)
  if(folder AND CUDA_INCLUDE_DIR AND CUDA_CRT_INCLUDE_DIR)
    add_library(${target} INTERFACE)
    target_include_directories(${target} SYSTEM INTERFACE ${folder} ${CUDA_INCLUDE_DIR} ${CUDA_CRT_INCLUDE_DIR})
  endif()
endfunction()
add_headers(cupti_headers "${CUPTI_INCLUDE_DIR}")
add_headers(nccl_headers "${NCCL_INCLUDE_DIR}")

if(TARGET cupti_headers)
  file(STRINGS ${CUPTI_INCLUDE_DIR}/cupti_version.h definition REGEX "^#define CUPTI_API_VERSION ")
  string(REGEX MATCH "[0-9]+" ODDRANK_CUPTI_VERSION "${definition}")
  message(STATUS "CUPTI ${ODDRANK_CUPTI_VERSION}: ${CUPTI_INCLUDE_DIR}")
else()
  message(STATUS "CUPTI was not found, so kernels and device memory will not be recorded")
endif()
