# libarmnorm: the kernels without Python. It offers armnorm::armnorm, which is static, and
# armnorm::shared. docs/install.md shows how to use them; setup.py builds the Python extension.
cmake_minimum_required(VERSION 3.21)

file(STRINGS armnorm/__init__.py version REGEX "^__version__")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version}")
project(armnorm VERSION ${version} LANGUAGES C)

include(CheckSymbolExists)
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

option(ARMNORM_TESTS "Build the C tests, and the library with its assertions" OFF)
option(ARMNORM_INSTALL "Install the library, its header and its CMake package" ${PROJECT_IS_TOP_LEVEL})
set(ARMNORM_FLAGS "" CACHE STRING "Compiler flags that follow armnorm's own, and so override them")

# ---- Flags: csrc/flags.txt, and csrc/flags-COMPILER-ARCHITECTURE.txt if there is one ----

set(compiler gcc)
if(CMAKE_C_COMPILER_ID MATCHES Clang)
  set(compiler clang)
endif()
set(flag_files "${PROJECT_SOURCE_DIR}/csrc/flags.txt")
file(GLOB candidates CONFIGURE_DEPENDS csrc/flags-${compiler}-*.txt)
foreach(candidate IN LISTS candidates)
  string(REGEX REPLACE ".*-(.*)\\.txt$" "\\1" architecture "${candidate}")
  if("arm64" IN_LIST CMAKE_OSX_ARCHITECTURES) # a universal build is tuned for its ARM half
    string(COMPARE EQUAL ${architecture} aarch64 ARMNORM_IS_${architecture})
  else()
    check_symbol_exists(__${architecture}__ "" ARMNORM_IS_${architecture})
  endif()
  if(ARMNORM_IS_${architecture})
    list(APPEND flag_files "${candidate}")
  endif()
endforeach()
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${flag_files})

foreach(flag_file IN LISTS flag_files)
  file(STRINGS "${flag_file}" lines)
  list(JOIN lines " " flags)
  add_compile_options("SHELL:${flags}") # SHELL keeps CMake from dropping a repeated -mllvm
endforeach()
add_compile_options($<IF:$<BOOL:${ARMNORM_TESTS}>,-UNDEBUG,-DNDEBUG> "SHELL:${ARMNORM_FLAGS}")
include_directories(csrc csrc/include)

# ---- The library, compiled once for both kinds ----

set(layers arch runtime onnxruntime)
list(TRANSFORM layers REPLACE ".+" "csrc/\\0/*.c" OUTPUT_VARIABLE patterns)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${patterns})
add_library(armnorm_objects OBJECT ${sources})
set_target_properties(armnorm_objects PROPERTIES POSITION_INDEPENDENT_CODE ON)

add_library(armnorm STATIC $<TARGET_OBJECTS:armnorm_objects>)
add_library(armnorm_shared SHARED $<TARGET_OBJECTS:armnorm_objects>)
set_target_properties(armnorm_shared PROPERTIES OUTPUT_NAME armnorm EXPORT_NAME shared)
add_library(armnorm::armnorm ALIAS armnorm)
add_library(armnorm::shared ALIAS armnorm_shared)
foreach(library armnorm armnorm_shared)
  target_include_directories(${library} INTERFACE
    "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/csrc/include>"
    "$<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>")
  target_link_libraries(${library} PRIVATE m)
endforeach()

if(ARMNORM_INSTALL)
  set(package ${CMAKE_INSTALL_LIBDIR}/cmake/armnorm)
  write_basic_package_version_file(armnorm-config-version.cmake COMPATIBILITY AnyNewerVersion)
  install(TARGETS armnorm armnorm_shared EXPORT armnorm)
  install(FILES csrc/include/armnorm.h TYPE INCLUDE)
  install(EXPORT armnorm NAMESPACE armnorm:: FILE armnorm-config.cmake DESTINATION ${package})
  install(FILES "${PROJECT_BINARY_DIR}/armnorm-config-version.cmake" DESTINATION ${package})
endif()

if(ARMNORM_TESTS)
  enable_testing()
  add_subdirectory(tests/c)
endif()
