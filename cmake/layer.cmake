# Most of a file's cost, to the compiler and to clang-tidy, is in the headers that it shares with its
# neighbours. So the files of a folder are compiled together, up to this many at a time, and no two
# of them may have a private name in common. A test has a namespace of its own, so those of a whole
# layer go together.
set(most_together 16)
if(RATEIO_SANITIZERS)
  # Whole folders are a third quicker from cold, and slower after each edit.
  set(most_together 64)
endif()

# It specialises what an earlier file would have instantiated. GCC 14 sees an overflow that is not
# there when it writes through a bare pointer.
set(preamble [[
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Warray-bounds"
#include <fmt/format.h>
#pragma GCC diagnostic pop
]])

# unite(LIST FOLDER STEM SOURCE...) writes the files that include the sources, which are in or under
# that folder, and adds them to the list.
function(unite result folder stem)
  list(LENGTH ARGN count)
  math(EXPR parts "(${count} + ${most_together} - 1) / ${most_together}")
  math(EXPR size "(${count} + ${parts} - 1) / ${parts}")
  math(EXPR last "${count} - 1")
  file(RELATIVE_PATH place ${PROJECT_SOURCE_DIR}/src ${folder})
  foreach(first RANGE 0 ${last} ${size})
    list(SUBLIST ARGN ${first} ${size} members)
    set(text "${preamble}")
    foreach(member ${members})
      file(RELATIVE_PATH path ${PROJECT_SOURCE_DIR}/src ${member})
      string(APPEND text "#include \"${path}\"  // NOLINT(bugprone-suspicious-include)\n")
    endforeach()
    set(unit ${CMAKE_BINARY_DIR}/units/${place}/${stem}${first}.cc)
    file(CONFIGURE OUTPUT ${unit} CONTENT "${text}")
    list(APPEND ${result} ${unit})
  endforeach()
  set(${result} ${${result}} PARENT_SCOPE)
endfunction()

function(unite_by_folder result stem)
  set(folders ${ARGN})
  list(TRANSFORM folders REPLACE "/[^/]+$" "")
  list(REMOVE_DUPLICATES folders)
  foreach(folder ${folders})
    file(GLOB own ${folder}/*.cc)
    set(others ${own})
    list(REMOVE_ITEM others ${ARGN})
    list(REMOVE_ITEM own ${others} "")
    unite(${result} ${folder} ${stem} ${own})
  endforeach()
  set(${result} ${${result}} PARENT_SCOPE)
endfunction()

# rateio_layer(NAME DEPENDENCY...) makes the library rateio_NAME of the sources under src/NAME,
# and the test program NAME_test of the *_test.cc files that stand beside them.
function(rateio_layer name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/${name}/*.cc)
  set(tests ${sources})
  list(FILTER tests INCLUDE REGEX "_test\\.cc$")
  list(FILTER sources EXCLUDE REGEX "(_test|/main)\\.cc$")

  # Clang's analyser follows paths in included sources only under a name like this.
  unite_by_folder(units UnifiedSource ${sources})
  add_library(rateio_${name} STATIC ${units})
  target_include_directories(rateio_${name} PUBLIC ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(rateio_${name} PUBLIC ${ARGN})
  # GCC takes an included source for a header, and loses track of a Result that it has inlined.
  target_compile_options(rateio_${name} PUBLIC
    $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage -Wno-maybe-uninitialized>)

  if(tests AND BUILD_TESTING)
    unite(test_units ${PROJECT_SOURCE_DIR}/src/${name} tests ${tests})
    add_executable(${name}_test EXCLUDE_FROM_ALL ${test_units})
    target_link_libraries(${name}_test PRIVATE rateio_${name} GTest::gmock GTest::gtest_main)
    # Optimising a test takes longer than running it.
    target_compile_options(${name}_test PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Og>)
    set_target_properties(${name}_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/tests)
    add_test(NAME ${name} COMMAND ${name}_test --gtest_brief=1)
    add_dependencies(unit_tests ${name}_test)
  endif()
endfunction()
