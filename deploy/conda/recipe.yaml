# `./run package` builds this, and sets the variables that it reads. The pins are those of
# environment.yml, and tests/test_package.py keeps them so.
context:
  cuda: ${{ env.get("RATEIO_VARIANT", default="cpu") == "cuda" }}
  git_url: ${{ env.get("RATEIO_GIT_URL", default="") }}

package:
  name: rateio
  version: ${{ env.get("RATEIO_VERSION") }}

source:
  - if: git_url != ""
    then:
      git: ${{ git_url }}
      rev: ${{ env.get("RATEIO_GIT_REV", default="HEAD") }}
    else:
      path: ../..

build:
  number: 0
  string: ${{ "cuda129" if cuda else "cpu" }}_0
  script:
    file: build.sh
    env:
      RATEIO_COMMIT: ${{ env.get("RATEIO_COMMIT", default="") }}
      CCACHE_DIR: ${{ env.get("CCACHE_DIR", default="") }}

requirements:
  build:
    - gxx 14.4.*
    - sysroot_linux-64 2.28.*
    - cmake 4.4.*
    - ninja 1.13.*
    - ccache 4.14.*
    - mold 2.40.*
  host:
    - if: cuda
      then:
        - onnxruntime-cpp ==1.26.0 *cuda129
        - llama.cpp ==7880 cuda129*
        - cuda-cudart 12.9.*
        - cudnn 9.*
        - libcufft 11.*
      else:
        - onnxruntime-cpp ==1.24.2 *_cpu
        - llama.cpp ==9222 cpu_*
    - cuda-version 12.9.*
    - cuda-cudart-dev_linux-64 12.9.*
    - cuda-nvml-dev 12.9.*
    - libnghttp2 1.68.*
    - libseccomp 2.6.*
    - libprotobuf 7.35.*
    - libabseil
    - libboost-headers 1.91.*
    - libcurl 8.23.*
    - openssl 3.6.*
    - zlib 1.3.*
    - simdjson 4.6.*
    - fast_float 8.1.*
    - yaml-cpp 0.8.*
    - cli11 2.7.*
    - fmt 12.1.*
    - spdlog 1.17.*
    - prometheus-cpp 1.3.*
    - libopentelemetry-cpp 1.27.*
    - libsqlite 3.*
    - highs 1.15.*
    - indicators 2.3.*
  # The libraries above add themselves.
  run:
    - libgcc >=14.4
    - libstdcxx >=14.4
    # Exactly these, since llama.cpp's structures change with each release.
    - if: cuda
      then:
        - onnxruntime-cpp ==1.26.0 *cuda129
        - llama.cpp ==7880 cuda129*
        - cuda-cudart 12.9.*
        - cudnn 9.*
        - libcufft 11.*
      else:
        - onnxruntime-cpp ==1.24.2 *_cpu
        - llama.cpp ==9222 cpu_*
    - python 3.11.*
    - numpy 2.4.*
    - tokenizers 0.23.*
    - curl 8.23.*
    - tzdata
  ignore_run_exports:
    # Only their headers are used.
    from_package: [cuda-cudart-dev_linux-64, cuda-nvml-dev]

tests:
  - package_contents:
      bin: [rateio]
      files:
        - share/rateio/demo/demo.py
        - share/bash-completion/completions/rateio
        - share/zsh/site-functions/_rateio
        - share/fish/vendor_completions.d/rateio.fish
        - lib/systemd/system/rateio.service
  - script:
      file: test.sh

about:
  summary: Lets teams share GPUs
  description: >-
    A multi-tenant inference server that Triton's and OpenAI's clients use unchanged, a scheduler for
    the cards of a Kubernetes cluster, and advice on how to share.
  license: Apache-2.0
  license_file: LICENSE
