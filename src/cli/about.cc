#include "cli/about.h"

#include <curl/curl.h>
#include <fmt/format.h>
#include <openssl/crypto.h>

#include "backend/llama/library.h"
#include "backend/onnx/session.h"
#include "base/version.h"
#include "engine/python/environment.h"

namespace rateio::cli {

std::string about() {
  const BuildFacts facts = build_facts();
  const std::string onnxruntime = backend::onnx::runtime_version();
  const auto where = [](const std::filesystem::path& path) {
    std::error_code error;
    const std::filesystem::path real = std::filesystem::canonical(path, error);
    return error ? path.string() + " (missing)" : real.string();
  };
  return fmt::format(
      "rateio {}\ncommit: {}\nbuild: {}\nonnxruntime: {}\nllama.cpp: {}\nopenssl: {}\nlibcurl: {}\n"
      "libllama: {}\npython: {}",
      version(), facts.commit, backend::onnx::has_cuda() ? "cuda" : "cpu",
      onnxruntime.substr(0, onnxruntime.find(' ')),
      facts.llama_release.empty() ? "unknown" : facts.llama_release,
      OpenSSL_version(OPENSSL_VERSION_STRING), curl_version_info(CURLVERSION_NOW)->version,
      where(backend::llama::library_path()), where(engine::python::own_interpreter()));
}

}  // namespace rateio::cli
