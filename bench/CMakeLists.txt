# The programs that bench/main.py drives. They are built into build/PRESET/bench.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_library(bench_timing STATIC timing/window.cc)
target_include_directories(bench_timing PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(bench_timing PUBLIC rateio_base)

add_executable(bench_load
  load/closed_loop.cc load/grpc_client.cc load/http_client.cc load/main.cc)
target_link_libraries(bench_load PRIVATE bench_timing CLI11::CLI11 nghttp2)

add_executable(bench_bare bare/main.cc)
target_link_libraries(bench_bare PRIVATE bench_timing onnxruntime)

add_library(bench_simulation STATIC
  replay/fixed_delay.cc replay/loading.cc replay/through_pool.cc)
target_include_directories(bench_simulation PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(bench_simulation PUBLIC rateio_plan)

add_executable(bench_replay replay/main.cc)
target_link_libraries(bench_replay PRIVATE bench_simulation)

add_executable(bench_eviction replay/eviction_main.cc)
target_link_libraries(bench_eviction PRIVATE bench_simulation)

add_executable(bench_scale scale/crowd.cc scale/main.cc)
target_include_directories(bench_scale PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(bench_scale PRIVATE rateio_pool CLI11::CLI11)

add_custom_target(bench DEPENDS bench_load bench_bare bench_replay bench_eviction bench_scale)

add_library(bench_heap_probe MODULE soak/heap_probe.cc)
add_dependencies(bench bench_heap_probe)

add_executable(bench_test EXCLUDE_FROM_ALL replay/replay_test.cc timing/window_test.cc)
target_link_libraries(bench_test PRIVATE bench_simulation bench_timing GTest::gtest_main)
set_target_properties(bench_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/tests)
add_test(NAME bench COMMAND bench_test --gtest_brief=1)
add_dependencies(unit_tests bench_test)
