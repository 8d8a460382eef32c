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

# LD_PRELOAD names this empty library, and glibc loads the real one along with it. musl, which could not link the real
# one and would then refuse to start the program, does not follow the reference.
file(CONFIGURE OUTPUT front.c CONTENT "")
add_library(oddrank_front MODULE ${CMAKE_CURRENT_BINARY_DIR}/front.c)
# A file keeps the dollar sign from the build tool and the shell.
file(CONFIGURE OUTPUT front.options CONTENT [[--auxiliary=$ORIGIN/liboddrank_preload.so]] @ONLY)
target_link_options(oddrank_front PRIVATE -nostdlib LINKER:@${CMAKE_CURRENT_BINARY_DIR}/front.options)
set_target_properties(oddrank_front PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${ODDRANK_BUILD_HOME}/lib)
add_dependencies(oddrank_preload oddrank_front oddrank_tracer_injected)
