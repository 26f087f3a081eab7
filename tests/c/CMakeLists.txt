# Each .c file here is a test program, which may use the library's inner headers and the pool.
add_library(armnorm_pool STATIC ../../csrc/python/pool.c ../../csrc/python/openmp.c)
target_link_libraries(armnorm_pool PUBLIC armnorm m -pthread ${CMAKE_DL_LIBS})

file(GLOB programs CONFIGURE_DEPENDS *.c)
foreach(source IN LISTS programs)
  get_filename_component(program "${source}" NAME_WE)
  add_executable(${program} "${source}")
  target_link_libraries(${program} PRIVATE armnorm_pool)
  target_compile_options(${program} PRIVATE -UNDEBUG)
  add_test(NAME ${program} COMMAND ${program})
endforeach()
