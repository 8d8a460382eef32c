# Hooks are reached only from outside, so their folders are OBJECT libraries, and each must be named here.
add_folder(preload SHARED GUEST PRIVATE oddrank_comm_mpi oddrank_comm_nccl oddrank_cuda_streams oddrank_tracer_recorder
                                        oddrank_tracer_values)
if(TARGET oddrank_cuda_cupti)
  target_link_libraries(oddrank_preload PRIVATE oddrank_cuda_cupti oddrank_cuda_fingerprint)
  target_compile_definitions(oddrank_preload PRIVATE ODDRANK_HAS_CUPTI)
endif()
# It is loaded into every process of the job, so it brings no library with it.
target_link_options(oddrank_preload PRIVATE
  -static-libstdc++ -static-libgcc
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map,--gc-sections,--as-needed,-z,defs,-z,now,-z,nodelete)
set_target_properties(oddrank_preload PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${ODDRANK_BUILD_HOME}/lib
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
