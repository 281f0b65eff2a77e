# The code generated from wire/*.proto, included as "wire/NAME.pb.h".
set(generated ${CMAKE_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})
add_library(protos STATIC wire/inference.proto wire/model_config.proto)
protobuf_generate(TARGET protos IMPORT_DIRS ${CMAKE_CURRENT_SOURCE_DIR} PROTOC_OUT_DIR ${generated}
  OUT_VAR messages)
target_include_directories(protos SYSTEM PUBLIC ${generated})
target_compile_options(protos PRIVATE -w)
target_link_libraries(protos PUBLIC protobuf::libprotobuf)
add_custom_target(generated DEPENDS ${messages})
add_dependencies(protos generated)

# From the bottom up: a layer may use only those before it.
rateio_layer(base fmt::fmt spdlog::spdlog OpenSSL::Crypto Threads::Threads)
rateio_layer(net rateio_base CURL::libcurl OpenSSL::SSL ZLIB::ZLIB nghttp2)
rateio_layer(wire rateio_base protos simdjson::simdjson FastFloat::fast_float absl::log_globals)
rateio_layer(pool rateio_base)
rateio_layer(config rateio_net rateio_wire yaml-cpp::yaml-cpp)
rateio_layer(telemetry rateio_base prometheus-cpp::core)
rateio_layer(device rateio_base cuda_driver_header ${CMAKE_DL_LIBS})
rateio_layer(backend rateio_base onnxruntime protobuf::libprotobuf)
rateio_layer(engine rateio_backend rateio_device rateio_telemetry rateio_config rateio_pool
  seccomp)
rateio_layer(load rateio_config absl::strings)
rateio_layer(api rateio_engine)
rateio_layer(cli rateio_api rateio_load CLI11::CLI11)

set_source_files_properties(base/version.cc PROPERTIES
  COMPILE_DEFINITIONS RATEIO_VERSION="${PROJECT_VERSION}")

add_executable(rateio cli/main.cc)
target_link_libraries(rateio PRIVATE rateio_cli)

add_library(stand_in_driver MODULE ${PROJECT_SOURCE_DIR}/tests/stand_ins/libcuda.cc)
target_link_libraries(stand_in_driver PRIVATE cuda_driver_header)
set_target_properties(stand_in_driver PROPERTIES
  OUTPUT_NAME cuda SUFFIX .so.1 LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/tests/stand_ins)
# Once a test has loaded it by its path, it also answers to the driver's name.
target_link_options(stand_in_driver PRIVATE LINKER:-soname,libcuda.so.1)
foreach(test device_test engine_test)
  add_dependencies(${test} stand_in_driver)
  target_compile_definitions(${test} PRIVATE STAND_IN_DRIVER="$ORIGIN/stand_ins/libcuda.so.1")
endforeach()
