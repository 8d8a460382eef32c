add_library(oddrank_preload SHARED library_hooks.cpp signal_hooks.cpp)
target_link_libraries(oddrank_preload PRIVATE oddrank_comm oddrank_recorder oddrank_values oddrank_guest)
if(TARGET oddrank_cuda)
  target_link_libraries(oddrank_preload PRIVATE oddrank_cuda)
  target_compile_definitions(oddrank_preload PRIVATE ODDRANK_HAS_CUPTI)
endif()
# It is loaded into every process of the job, so it brings no library with it.
target_link_options(oddrank_preload PRIVATE
  -static-libstdc++ -static-libgcc
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map,--gc-sections,--as-needed,-z,defs,-z,now,-z,nodelete)
set_target_properties(oddrank_preload PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${ODDRANK_BUILD_HOME}/lib
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
