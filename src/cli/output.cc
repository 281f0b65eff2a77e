#include "cli/output.h"

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <fstream>

#include "base/log.h"
#include "base/text.h"

namespace rateio::cli {
namespace {

Result<> write_as(std::ios::openmode mode, std::string_view flag, const std::string& path,
                  std::string_view text) {
  std::ofstream file(path, mode);
  file << text << std::flush;
  if (file) return {};
  const std::string_view cause = std::strerror(errno);
  return fail(Code::kInvalid, "{}: cannot write {}: {}", flag, printable(path), cause);
}

}  // namespace

Result<> write_file(std::string_view flag, const std::string& path, std::string_view text) {
  return write_as(std::ios::out, flag, path, text);
}

Result<> check_writable(std::string_view flag, const std::string& path) {
  std::error_code ignored;
  // Its reader would take the trial's end for the end of the results.
  if (std::filesystem::is_fifo(path, ignored)) return {};
  const bool existed = std::filesystem::exists(std::filesystem::symlink_status(path, ignored));
  RATEIO_TRY(write_as(std::ios::app, flag, path, ""));
  if (!existed) std::filesystem::remove(path, ignored);
  return {};
}

bool print_report(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) == text.size() && std::fflush(stdout) == 0) {
    return true;
  }
  log::error("cannot write the report: {}", std::strerror(errno));
  return false;
}

}  // namespace rateio::cli
