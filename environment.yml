# Everything that builds, checks and runs Rateio. `./run` installs it outside the checkout.
# With --cuda, it drops the lines marked "cpu only" and adds those that start with "# cuda:".
name: rateio
channels:
  - conda-forge
dependencies:
  # Build
  - gxx=14.4
  - sysroot_linux-64=2.28
  - cmake=4.4
  - ninja=1.13
  - ccache=4.14
  - mold=2.40
  # Backends. ONNX Runtime's CUDA build needs the three libraries after it, but does not say so.
  - onnxruntime-cpp=1.24.2=*_cpu  # cpu only
  # cuda: - onnxruntime-cpp=1.26.0=*cuda129
  # cuda: - cuda-cudart=12.9
  # cuda: - cudnn=9
  # cuda: - libcufft=11
  # llama.cpp is opened at run time. The tests and benchmarks also use its programs.
  - llama.cpp=9222=cpu_*  # cpu only
  # cuda: - llama.cpp=7880=cuda129*
  # The headers of the driver and of NVML, which themselves are opened at run time.
  - cuda-version=12.9
  - cuda-cudart-dev_linux-64=12.9
  - cuda-nvml-dev=12.9
  # Libraries
  - libnghttp2=1.68
  - libseccomp=2.6
  - libprotobuf=7.35
  - libboost-headers=1.91
  - libcurl=8.23
  - openssl=3.6
  - zlib=1.3
  - simdjson=4.6
  - fast_float=8.1
  - yaml-cpp=0.8
  - cli11=2.7
  - fmt=12.1
  - spdlog=1.17
  - prometheus-cpp=1.3
  - libopentelemetry-cpp=1.27
  - libsqlite=3
  - highs=1.15
  - tzdata
  - indicators=2.3
  # For Python models that name no environment of their own, and for encoders' tokenizers.
  - python=3.11
  - numpy=2.4
  - tokenizers=0.23
  # Tests, checks and the demo
  - gtest=1.17
  - clang-tools=22.1
  - clang-22=22.1
  - compiler-rt22=22.1  # the sanitizers and libFuzzer
  - actionlint=1.7
  - shellcheck=0.11
  - ruff=0.16
  - mypy=2.3
  - pip=26
  - curl=8.23
  - prometheus=2.34
