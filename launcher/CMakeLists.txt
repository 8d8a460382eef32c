add_folder(launcher/base STATIC USES report PUBLIC Threads::Threads)
add_folder(launcher/runs STATIC USES aggregator/digests launcher/base report/listings PRIVATE libdw)
add_folder(launcher/flight_recorder STATIC USES aggregator launcher/base)
add_folder(launcher/snapshots STATIC USES launcher/runs)
add_folder(launcher/text_logs STATIC USES launcher/snapshots)
add_folder(launcher/attach STATIC USES launcher/snapshots PRIVATE libdw)
add_folder(launcher/analysis STATIC USES launcher/flight_recorder launcher/text_logs
           PUBLIC libprotozero PRIVATE ${CMAKE_DL_LIBS})
add_folder(launcher/views STATIC USES launcher/runs report/html report/perfetto)
add_folder(launcher/policy STATIC USES launcher/runs PRIVATE tomlplusplus::tomlplusplus)
add_folder(launcher/cluster STATIC USES launcher/analysis PRIVATE libasio libsodium libzstd)
add_folder(launcher/job STATIC USES launcher/base)

add_folder(launcher/supervisor STATIC USES launcher/cluster launcher/job launcher/policy launcher/views)
target_compile_definitions(oddrank_launcher_supervisor PUBLIC ODDRANK_CUPTI_VERSION=${ODDRANK_CUPTI_VERSION})

add_folder(launcher/commands STATIC USES launcher/attach launcher/supervisor PRIVATE CLI11::CLI11 ${CMAKE_DL_LIBS})
target_compile_definitions(oddrank_launcher_commands PRIVATE ODDRANK_VERSION="${PROJECT_VERSION}")
# Optimising takes longer than these ever run.
if(NOT ODDRANK_HOST_OPTIMISATION STREQUAL -O0)
  foreach(folder attach commands policy snapshots supervisor)
    target_compile_options(oddrank_launcher_${folder} PRIVATE $<$<CONFIG:Release>:-O1>)
  endforeach()
endif()

add_executable(oddrank main.cpp)
target_link_libraries(oddrank PRIVATE oddrank_launcher_commands)
set_target_properties(oddrank PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${ODDRANK_BUILD_HOME}/bin)
if(ODDRANK_SELF_CONTAINED)
  target_link_options(oddrank PRIVATE -static-libstdc++ -static-libgcc)
endif()
# `make gpu-bundle` puts libraries there that the other machine may lack. The old kind of path also serves theirs.
target_link_options(oddrank PRIVATE LINKER:--disable-new-dtags)
set_target_properties(oddrank PROPERTIES BUILD_RPATH $ORIGIN/../lib/bundled)
