# c10d/ is not built here: python/oddrank/_build.py compiles it for the user's PyTorch.
add_library(oddrank_preload SHARED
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
  mpi/windows_and_files.cpp)
target_link_libraries(oddrank_preload PRIVATE oddrank_recorder oddrank_guest)
# It is loaded into every process of the job, so it brings no library with it.
target_link_options(oddrank_preload PRIVATE
  -static-libstdc++ -static-libgcc
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/preload.map,--gc-sections,--as-needed,-z,defs,-z,now,-z,nodelete)
set_target_properties(oddrank_preload PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${ODDRANK_BUILD_HOME}/lib
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/preload.map)
