# The environment's Clang, with GCC's standard library and sysroot.
set(triple x86_64-conda-linux-gnu)
set(CMAKE_C_COMPILER $ENV{RATEIO_PREFIX}/bin/clang-22)
set(CMAKE_CXX_COMPILER $ENV{RATEIO_PREFIX}/bin/clang++-22)
foreach(language C CXX)
  set(CMAKE_${language}_FLAGS_INIT "--target=${triple} --sysroot=$ENV{RATEIO_PREFIX}/${triple}/sysroot")
endforeach()
