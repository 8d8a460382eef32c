# python/ and torch/ are not built here: python/oddrank/_build.py compiles them for the user's Python and PyTorch.
add_folder(tracer/base STATIC GUEST)
add_folder(tracer/hooking STATIC GUEST USES tracer/base PUBLIC ${CMAKE_DL_LIBS})
add_folder(tracer/log STATIC GUEST USES tracer/base)
add_folder(tracer/reader STATIC USES tracer/log PUBLIC fmt::fmt PRIVATE libzstd)
add_folder(tracer/recorder OBJECT GUEST USES tracer/hooking tracer/log)

add_folder(tracer/values OBJECT GUEST)
target_compile_options(oddrank_tracer_values PRIVATE -O3 -Wno-psabi -fno-strict-aliasing -ffp-contract=off)
