# The code generated from FOLDER/NAME.proto, included as "FOLDER/NAME.pb.h".
set(generated ${CMAKE_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})
add_library(protos STATIC wire/inference.proto wire/model_config.proto wire/health.proto
  wire/reflection.proto kube/plugin/kubelet.proto)
protobuf_generate(TARGET protos IMPORT_DIRS ${CMAKE_CURRENT_SOURCE_DIR} PROTOC_OUT_DIR ${generated}
  OUT_VAR messages)
target_include_directories(protos SYSTEM PUBLIC ${generated})
target_compile_options(protos PRIVATE -w)
target_link_libraries(protos PUBLIC protobuf::libprotobuf)
add_custom_target(generated DEPENDS ${messages})
add_dependencies(protos generated)

# From the bottom up: a layer may use only those before it.
rateio_layer(base fmt::fmt spdlog::spdlog OpenSSL::Crypto Threads::Threads)
use_standard_headers(rateio_base)
rateio_layer(net rateio_base CURL::libcurl OpenSSL::SSL ZLIB::ZLIB nghttp2)
rateio_layer(wire rateio_base protos simdjson::simdjson FastFloat::fast_float absl::log_globals)
rateio_layer(language rateio_wire)
rateio_layer(cluster rateio_base)
rateio_layer(pool rateio_base)
rateio_layer(config rateio_net rateio_wire yaml-cpp::yaml-cpp)
rateio_layer(telemetry rateio_base prometheus-cpp::core)
include(${PROJECT_SOURCE_DIR}/cmake/tracing.cmake)
rateio_layer(usage rateio_config rateio_cluster SQLite3::SQLite3)
rateio_layer(device rateio_base cuda_driver_header ${CMAKE_DL_LIBS})
rateio_layer(backend rateio_device rateio_language onnxruntime protobuf::libprotobuf)
rateio_layer(engine rateio_backend rateio_device rateio_telemetry rateio_config rateio_pool
  rateio_usage seccomp)
rateio_layer(load rateio_config absl::strings)
rateio_layer(compare rateio_engine rateio_load)
rateio_layer(plan rateio_load rateio_usage rateio_cluster rateio_pool highs::highs)
rateio_layer(kube rateio_plan rateio_device rateio_telemetry)
rateio_layer(api rateio_engine)
include(${PROJECT_SOURCE_DIR}/cmake/embed.cmake)
# Editors' hidden files and backups are left out.
embed(rateio_api api/dashboard/files.h ${PROJECT_SOURCE_DIR}/web/[!.]*[!~])
embed(rateio_backend backend/python/sources.h ${CMAKE_CURRENT_SOURCE_DIR}/backend/python/[!.]*.py)
rateio_layer(profile rateio_api rateio_compare rateio_plan)
rateio_layer(cli rateio_profile rateio_api rateio_compare rateio_kube CLI11::CLI11)
include(${PROJECT_SOURCE_DIR}/cmake/build_facts.cmake)
add_build_facts(rateio_cli)

target_compile_definitions(rateio_base PRIVATE RATEIO_VERSION="${PROJECT_VERSION}")
if(RATEIO_LLAMA_PREFIX)
  target_compile_definitions(rateio_backend PRIVATE RATEIO_LLAMA_LIBRARY="${llama_library}")
  target_include_directories(rateio_backend SYSTEM BEFORE PRIVATE ${llama_include})
endif()

add_executable(rateio cli/main.cc)
target_link_libraries(rateio PRIVATE rateio_cli)

if(NOT BUILD_TESTING)
  return()
endif()

optimise_under_sanitizers(rateio_cluster rateio_pool pool_test)

# stand_in(TARGET NAME SOURCE...) makes libNAME.so.1, and gives the tests its path as a macro.
function(stand_in target name)
  list(TRANSFORM ARGN PREPEND ${PROJECT_SOURCE_DIR}/tests/stand_ins/)
  add_library(${target} MODULE ${ARGN})
  target_link_libraries(${target} PRIVATE cuda_driver_header)
  set_target_properties(${target} PROPERTIES
    OUTPUT_NAME ${name} SUFFIX .so.1 LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/tests/stand_ins)
  # Once a test has loaded it by its path, it also answers to the real library's name.
  target_link_options(${target} PRIVATE LINKER:-soname,lib${name}.so.1)
  string(TOUPPER ${target} macro)
  foreach(test backend_test device_test engine_test)
    add_dependencies(${test} ${target})
    target_compile_definitions(${test} PRIVATE ${macro}="$ORIGIN/stand_ins/lib${name}.so.1")
    target_include_directories(${test} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  endforeach()
endfunction()
stand_in(stand_in_driver cuda libcuda.cc)
stand_in(stand_in_nvml nvidia-ml libnvidia_ml.cc nvml_mig.cc nvml_node.cc)
add_executable(stand_in_mps ${PROJECT_SOURCE_DIR}/tests/stand_ins/mps_control.cc)
set_target_properties(stand_in_mps PROPERTIES OUTPUT_NAME nvidia-cuda-mps-control
  RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/tests/stand_ins)

# tests/gpu has a build of its own. This only tells clang-tidy how to read it.
include(${PROJECT_SOURCE_DIR}/tests/gpu/sources.cmake)
add_library(gpu_checks OBJECT EXCLUDE_FROM_ALL ${gpu_checks})
target_include_directories(gpu_checks PRIVATE ${PROJECT_SOURCE_DIR}/tests/gpu/small_fmt .)
