# A project of its own, so that it builds on any machine with a card: see `run`.
cmake_minimum_required(VERSION 3.24)
set(CMAKE_CUDA_ARCHITECTURES all-major CACHE STRING "The cards to compile the kernel for")
project(rateio_gpu_checks LANGUAGES CXX CUDA)

set(CMAKE_CXX_STANDARD 23)
set(CMAKE_CUDA_STANDARD 17)
find_package(Threads REQUIRED)

include(sources.cmake)
set(src ${PROJECT_SOURCE_DIR}/../../src)
set(product base/error.cc base/text.cc device/cuda/cards.cc device/cuda/stream.cc
  backend/memory.cc backend/card_memory.cc backend/host_memory.cc)

# Some installations of the toolkit leave it out. CMAKE_INCLUDE_PATH may name its folder.
find_path(NVML_INCLUDE nvml.h HINTS ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
if(NVML_INCLUDE)
  list(APPEND product device/cuda/nvml.cc device/cuda/boards.cc device/cuda/boards_mig.cc)
  include_directories(SYSTEM ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES} ${NVML_INCLUDE})
else()
  list(FILTER gpu_checks EXCLUDE REGEX "(nvml|board)_checks")
  include_directories(SYSTEM ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
  add_compile_definitions(RATEIO_WITHOUT_NVML)
endif()

list(TRANSFORM product PREPEND ${src}/)
add_executable(gpu_checks ${gpu_checks} card.cu ${product})
target_include_directories(gpu_checks PRIVATE small_fmt ${src})
target_link_libraries(gpu_checks PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
