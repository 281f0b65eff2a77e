# Every library comes from environment.yml.
find_package(Threads REQUIRED)
find_package(Protobuf CONFIG REQUIRED)
find_package(FastFloat CONFIG REQUIRED)
find_package(CURL REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(ZLIB REQUIRED)
find_package(simdjson CONFIG REQUIRED)
find_package(yaml-cpp CONFIG REQUIRED)
find_package(CLI11 CONFIG REQUIRED)
find_package(fmt CONFIG REQUIRED)
find_package(spdlog CONFIG REQUIRED)
find_package(prometheus-cpp CONFIG REQUIRED)
find_package(SQLite3 REQUIRED)
find_package(highs CONFIG REQUIRED)
# It would have its users compiled with -fPIC, and they could then not use the precompiled headers.
set_property(TARGET highs::highs PROPERTY INTERFACE_POSITION_INDEPENDENT_CODE)
if(BUILD_TESTING)
  find_package(GTest CONFIG REQUIRED)
endif()

find_library(NGHTTP2_LIBRARY nghttp2 REQUIRED)
add_library(nghttp2 SHARED IMPORTED)
set_target_properties(nghttp2 PROPERTIES IMPORTED_LOCATION ${NGHTTP2_LIBRARY})

find_library(SECCOMP_LIBRARY seccomp REQUIRED)
add_library(seccomp SHARED IMPORTED)
set_target_properties(seccomp PROPERTIES IMPORTED_LOCATION ${SECCOMP_LIBRARY})

# ONNX Runtime's own CMake package names the wrong include folder.
find_path(ONNXRUNTIME_INCLUDE onnxruntime_cxx_api.h
  PATH_SUFFIXES onnxruntime/core/session onnxruntime REQUIRED)
find_library(ONNXRUNTIME_LIBRARY onnxruntime REQUIRED)
add_library(onnxruntime SHARED IMPORTED)
set_target_properties(onnxruntime PROPERTIES
  IMPORTED_LOCATION ${ONNXRUNTIME_LIBRARY}
  INTERFACE_INCLUDE_DIRECTORIES ${ONNXRUNTIME_INCLUDE})

# Only the headers: libllama is opened with dlopen, from this prefix.
set(RATEIO_LLAMA_PREFIX "" CACHE PATH "Where another llama.cpp than the environment's is installed")
set(llama_prefix ${RATEIO_LLAMA_PREFIX})
if(NOT llama_prefix)
  set(llama_prefix ${CMAKE_PREFIX_PATH})
endif()
find_path(llama_include llama.h PATHS ${llama_prefix}/include NO_DEFAULT_PATH NO_CMAKE_FIND_ROOT_PATH
  NO_CACHE REQUIRED)
find_library(llama_library llama PATHS ${llama_prefix}/lib ${llama_prefix}/lib64 NO_DEFAULT_PATH
  NO_CMAKE_FIND_ROOT_PATH NO_CACHE REQUIRED)

# The CUDA provider is opened only on a machine with a card, so check here that it could be.
find_file(ONNXRUNTIME_CUDA_PROVIDER libonnxruntime_providers_cuda.so PATH_SUFFIXES lib)
if(ONNXRUNTIME_CUDA_PROVIDER)
  execute_process(COMMAND ldd ${ONNXRUNTIME_CUDA_PROVIDER} OUTPUT_VARIABLE needed)
  string(REGEX MATCHALL "[^\t]+ => not found" missing "${needed}")
  list(FILTER missing EXCLUDE REGEX "^libcuda\\.so")
  if(missing)
    message(FATAL_ERROR "environment.yml lacks a library of the CUDA provider: ${missing}")
  endif()
endif()

# Only the header: the driver is opened with dlopen, so that one binary runs with or without it.
find_path(CUDA_DRIVER_INCLUDE cuda.h
  HINTS ${CMAKE_PREFIX_PATH}/targets/x86_64-linux/include REQUIRED)
add_library(cuda_driver_header INTERFACE IMPORTED)
target_include_directories(cuda_driver_header INTERFACE ${CUDA_DRIVER_INCLUDE})
