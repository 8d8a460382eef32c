# c10d/ is not built here: python/oddrank/_build.py compiles it for the user's PyTorch.
add_library(oddrank_comm OBJECT
  mpi/abi.cpp
  mpi/collectives.cpp
  mpi/communicators.cpp
  mpi/datatypes.cpp
  mpi/entry_points.cpp
  mpi/invocation.cpp
  mpi/life_cycle.cpp
  mpi/messages.cpp
  mpi/requests.cpp
  mpi/topology.cpp
  mpi/windows_and_files.cpp
  nccl/communicators.cpp
  nccl/creation.cpp
  nccl/entry_points.cpp
  nccl/invocation.cpp
  nccl/open_group.cpp
  nccl/settings.cpp
  nccl/transfers.cpp
  nccl/upkeep.cpp)
target_link_libraries(oddrank_comm PRIVATE oddrank_recorder oddrank_guest)

if(TARGET nccl_headers)
  file(READ ${NCCL_INCLUDE_DIR}/nccl.h header)
  file(STRINGS nccl/entry_points.def entries REGEX "^[A-Z]")
  set(declared "")
  foreach(entry IN LISTS entries)
    string(REGEX MATCH "nccl[A-Za-z]+" name "${entry}")
    if(header MATCHES " ${name}\\(")
      string(APPEND declared "${entry}\n")
    endif()
  endforeach()
  file(CONFIGURE OUTPUT declared_functions.def CONTENT "${declared}")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS nccl/entry_points.def)
  target_sources(oddrank_comm PRIVATE nccl/header_check.cpp)
  # NVIDIA's headers define macros that the other files must not see.
  set_source_files_properties(nccl/header_check.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  target_include_directories(oddrank_comm PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
  target_link_libraries(oddrank_comm PRIVATE nccl_headers)
endif()
