# Parsing the standard library is a quarter of a cold build and of clang-tidy's time, so each of the
# two compilers does it once. GCC finds its file beside the header, and scripts/tidy.py names Clang's.
set(names algorithm array atomic bit charconv chrono cmath condition_variable cstring deque expected
  filesystem fstream functional map memory mutex numeric optional random ranges set span sstream
  stop_token string string_view thread unordered_map utility variant vector)
list(TRANSFORM names REPLACE ".+" "#include <\\0>\n")
string(JOIN "" text ${names})
set(standard_header ${CMAKE_BINARY_DIR}/precompiled/standard.h)
file(CONFIGURE OUTPUT ${standard_header} CONTENT "#pragma GCC system_header\n${text}")
# GCC's file differs each time that it is made, so ccache goes by this in its place.
file(CONFIGURE OUTPUT ${standard_header}.gch.sum CONTENT "${text}")

set(flags -x c++-header -std=c++23 -pthread -DNDEBUG -w ${standard_header})
separate_arguments(own_flags UNIX_COMMAND "${CMAKE_CXX_FLAGS} ${CMAKE_CXX_FLAGS_RELEASE}")
if(RATEIO_SANITIZERS)
  list(APPEND own_flags ${sanitizer_flags} -fpch-instantiate-templates)
endif()
add_custom_command(OUTPUT ${standard_header}.gch DEPENDS ${standard_header}
  COMMAND ${CMAKE_CXX_COMPILER} ${own_flags} ${flags} -o ${standard_header}.gch)
add_custom_target(standard_headers DEPENDS ${standard_header}.gch)
if(BUILD_TESTING)
  find_program(CLANG clang++-22 REQUIRED)
  set(triple x86_64-conda-linux-gnu)
  add_custom_command(OUTPUT ${standard_header}.clang DEPENDS ${standard_header}
    COMMAND ${CLANG} --target=${triple} --sysroot=${CMAKE_PREFIX_PATH}/${triple}/sysroot
            -fpch-instantiate-templates -O2 ${flags} -o ${standard_header}.clang)
  add_custom_target(standard_headers_for_clang DEPENDS ${standard_header}.clang)
endif()

# For the target and for all that link it.
function(use_standard_headers target)
  target_compile_options(${target} PUBLIC -pthread "SHELL:-include ${standard_header}")
  add_dependencies(${target} standard_headers)
endfunction()
