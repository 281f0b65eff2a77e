# rateio_layer(NAME DEPENDENCY...) makes the library rateio_NAME of the sources under src/NAME,
# and the test program NAME_test of the *_test.cc files that stand beside them.
function(rateio_layer name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/${name}/*.cc)
  set(tests ${sources})
  list(FILTER tests INCLUDE REGEX "_test\\.cc$")
  list(FILTER sources EXCLUDE REGEX "(_test|/main)\\.cc$")

  add_library(rateio_${name} STATIC ${sources})
  target_include_directories(rateio_${name} PUBLIC ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(rateio_${name} PUBLIC ${ARGN})

  if(tests)
    add_executable(${name}_test ${tests})
    target_link_libraries(${name}_test PRIVATE rateio_${name} GTest::gmock GTest::gtest_main)
    # Optimising a test takes longer than running it.
    target_compile_options(${name}_test PRIVATE -Og)
    set_target_properties(${name}_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/tests)
    add_test(NAME ${name} COMMAND ${name}_test --gtest_brief=1)
  endif()
endfunction()
