file(GLOB sources CONFIGURE_DEPENDS *.cc)
unite(units ${CMAKE_CURRENT_SOURCE_DIR} tests ${sources})
add_executable(fuzz ${units})
target_link_libraries(fuzz PRIVATE rateio_api rateio_compare rateio_kube)

# Only Clang has libFuzzer. In other builds the target only tells clang-tidy how to read the sources.
if(NOT RATEIO_SANITIZERS)
  set_target_properties(fuzz PROPERTIES EXCLUDE_FROM_ALL ON)
  return()
endif()

target_link_options(fuzz PRIVATE -fsanitize=fuzzer)
add_dependencies(unit_tests fuzz)
add_test(NAME fuzz_corpus COMMAND fuzz
  --folder=${CMAKE_CURRENT_BINARY_DIR}/replay --replay=${CMAKE_CURRENT_SOURCE_DIR}/corpus)
