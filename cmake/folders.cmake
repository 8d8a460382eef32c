# One target for each source folder. docs/internals/architecture.md has the same arrows, and a test compares the two.

# Code for the traced process has no exceptions, so it never joins in the unwinding of the program's.
add_library(oddrank_guest INTERFACE)
target_compile_options(oddrank_guest INTERFACE -fno-exceptions -fno-plt -fasynchronous-unwind-tables
                                               -ffunction-sections -fdata-sections)

set(ODDRANK_HOST_OPTIMISATION -O2 CACHE STRING "How to optimise the code that runs outside the ranks")

# add_folder(a/b TYPE [GUEST] [USES folder...] [PUBLIC library...] [PRIVATE library...])
# Makes the target oddrank_a_b from every .cpp file in the folder. GUEST marks code that runs inside a rank.
function(add_folder folder type)
  cmake_parse_arguments(PARSE_ARGV 2 arg GUEST "" "USES;PUBLIC;PRIVATE")
  string(REPLACE / _ target oddrank_${folder})
  file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${folder}/*.cpp)
  add_library(${target} ${type} ${sources})
  list(TRANSFORM arg_USES REPLACE / _)
  list(TRANSFORM arg_USES PREPEND oddrank_)
  target_link_libraries(${target} PUBLIC ${arg_USES} ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
  # Headers of libraries take most of the compiler's time, so a folder is compiled as one unit.
  set_target_properties(${target} PROPERTIES UNITY_BUILD_BATCH_SIZE 0)
  if(arg_GUEST)
    target_link_libraries(${target} PRIVATE oddrank_guest)
  elseif(NOT folder MATCHES "^tracer/")
    # -O3 takes longer to compile than it is worth outside the ranks and the log's reader.
    target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:${ODDRANK_HOST_OPTIMISATION}>)
  endif()
endfunction()
