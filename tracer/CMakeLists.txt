# python/ and torch/ are not built here: they are compiled for each Python and PyTorch, as _build.py says.
add_folder(tracer/base STATIC GUEST PUBLIC Threads::Threads)
add_folder(tracer/hooking STATIC GUEST USES tracer/base PUBLIC ${CMAKE_DL_LIBS})
add_folder(tracer/log STATIC GUEST USES tracer/base)
add_folder(tracer/reader STATIC USES tracer/log PUBLIC libfmt PRIVATE libzstd)
add_folder(tracer/recorder OBJECT GUEST USES tracer/hooking tracer/log)

add_folder(tracer/values OBJECT GUEST)
target_compile_options(oddrank_tracer_values PRIVATE -O3 -Wno-psabi -fno-strict-aliasing -ffp-contract=off)

add_folder(tracer/injected MODULE GUEST PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(oddrank_tracer_injected PRIVATE LINKER:--as-needed)
set_target_properties(oddrank_tracer_injected PROPERTIES OUTPUT_NAME oddrank_injected
                                                         LIBRARY_OUTPUT_DIRECTORY ${ODDRANK_BUILD_HOME}/lib)
