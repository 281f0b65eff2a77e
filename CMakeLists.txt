cmake_minimum_required(VERSION 3.30)
project(rateio VERSION 0.1.0 LANGUAGES C CXX)

set(CMAKE_CXX_STANDARD 23)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)

# The packaged Abseil links only with NDEBUG, so invariants use base/check.h and never assert().
add_compile_definitions(NDEBUG)
add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers)
# An RPATH, unlike a RUNPATH, also wins over a user's LD_LIBRARY_PATH.
add_link_options(LINKER:--as-needed LINKER:--disable-new-dtags)

option(BUILD_TESTING "Build the tests and the benchmarks, which need GoogleTest and Clang" ON)

include(cmake/sanitizers.cmake)
include(cmake/dependencies.cmake)
include(cmake/layer.cmake)
include(cmake/standard_headers.cmake)
enable_testing()
# All that ctest runs. It is not part of `all`.
add_custom_target(unit_tests)

add_subdirectory(src)
include(cmake/install.cmake)
if(BUILD_TESTING)
  add_subdirectory(bench)
  add_subdirectory(tests/fuzz)
endif()
