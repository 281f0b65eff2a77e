#include "kube/agent/host.h"

#include <fmt/format.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <cstring>
#include <fstream>
#include <sstream>

#include "base/text.h"

namespace rateio::kube::agent {
namespace {

constexpr unsigned kCardMajor = 195;
constexpr int kMostLinks = 16;

// An absolute link starts from `top`, and not from the agent's own root.
std::optional<fs::path> follow_links(const fs::path& top, fs::path file) {
  std::error_code problem;
  for (int links = 0; links < kMostLinks; ++links) {
    const fs::path target = fs::read_symlink(file, problem);
    if (problem) return fs::is_regular_file(file, problem) ? std::optional(file) : std::nullopt;
    file = target.is_absolute() ? top / target.relative_path() : file.parent_path() / target;
  }
  return std::nullopt;
}

// The other word of the line of two words that has `word`.
std::optional<unsigned> number_beside(const std::string& table, const std::string& word) {
  std::istringstream lines(table);
  for (std::string line; std::getline(lines, line);) {
    std::string first;
    std::string second;
    std::istringstream(line) >> first >> second;
    if (first != word && second != word) continue;
    if (unsigned number = 0; std::istringstream(first == word ? second : first) >> number) {
      return number;
    }
  }
  return std::nullopt;
}

Result<> make_device_file(const fs::path& file, std::optional<unsigned> major, unsigned minor,
                          mode_t mode) {
  std::error_code ignored;
  if (fs::exists(file, ignored)) return {};
  if (!major) return fail(Code::kUnavailable, "the kernel has no driver for {}", file.string());
  fs::create_directories(file.parent_path(), ignored);
  if (mknod(file.c_str(), S_IFCHR | mode, makedev(*major, minor)) != 0 ||
      chmod(file.c_str(), mode) != 0) {
    return fail(Code::kUnavailable, "cannot make {}: {}", file.string(), std::strerror(errno));
  }
  return {};
}

}  // namespace

Result<Driver> Host::find_driver() const {
  std::string searched;
  for (const fs::path& place : driver_roots) {
    searched += (searched.empty() ? "" : ", ") + place.string();
    std::error_code ignored;
    Driver driver{place, place != "/" && fs::is_directory(reach(place) / "dev", ignored)};
    const fs::path top = driver.is_file_system ? reach(place) : root;
    const fs::path base = driver.is_file_system ? "/" : place;
    for (const char* folder : {"usr/lib/x86_64-linux-gnu", "usr/lib/aarch64-linux-gnu", "usr/lib64",
                               "lib64", "usr/lib", "lib", ""}) {
      // By its versioned name, so that an upgraded driver's is not taken for the one that is
      // loaded.
      if (const auto found = follow_links(top, reach(place) / folder / "libnvidia-ml.so.1")) {
        driver.nvml = *found;
        driver.libraries = base / folder;
        break;
      }
    }
    if (driver.nvml.empty()) continue;
    for (const char* folder : {"usr/bin", "bin", "usr/local/bin", ""}) {
      const fs::path program = fs::path(folder) / "nvidia-cuda-mps-control";
      if (!follow_links(top, reach(place) / program)) continue;
      driver.mps_control = base / program;
      break;
    }
    return driver;
  }
  return fail(Code::kNotFound, "there is no libnvidia-ml.so.1 under {}", searched);
}

Origins Host::origins_of(std::span<const device::Board> boards) const {
  Origins origins;
  for (const device::Board& board : boards) {
    for (const device::BoardProcess& process : board.processes) {
      const fs::path folder = proc / std::to_string(process.pid);
      const std::string cgroups = read_text(folder / "cgroup").value_or("");
      if (cgroups.empty()) continue;
      Origin& origin = origins[process.pid] = read_origin(cgroups);
      origin.command = trim(read_text(folder / "comm").value_or(""));
    }
  }
  return origins;
}

Result<std::vector<std::string>> Host::device_files(const Driver& driver, const Seat& seat) const {
  if (!seat.board->minor) {
    return fail(Code::kUnavailable, "NVML does not give the device file of card {}",
                seat.board->card.uuid);
  }
  const unsigned card = *seat.board->minor;
  std::vector<std::string> files;
  const auto add = [&](const std::string& file, std::optional<unsigned> major, unsigned minor,
                       mode_t mode) -> Result<> {
    files.push_back(file);
    if (!is_seen_from_container()) return {};
    RATEIO_TRY(make_device_file(reach(file), major, minor, mode));
    if (!driver.is_file_system) return {};
    return make_device_file(reach(driver.root / file.substr(1)), major, minor, mode);
  };
  RATEIO_TRY(add(fmt::format("/dev/nvidia{}", card), kCardMajor, card, 0666));
  if (seat.instance == nullptr) return files;
  const fs::path list = proc / "driver/nvidia-caps/mig-minors";
  const std::string minors = read_text(list).value_or("");
  const std::string instance = fmt::format("gpu{}/gi{}", card, seat.instance->id);
  for (const std::string& right :
       {instance + "/access", fmt::format("{}/ci{}/access", instance, seat.instance->compute_id)}) {
    const std::optional<unsigned> minor = number_beside(minors, right);
    if (!minor) return fail(Code::kUnavailable, "{} does not list {}", list.string(), right);
    const auto major = number_beside(read_text(proc / "devices").value_or(""), "nvidia-caps");
    RATEIO_TRY(add(fmt::format("/dev/nvidia-caps/nvidia-cap{}", *minor), major, *minor, 0444));
  }
  return files;
}

std::optional<std::string> read_text(const fs::path& file) {
  std::ifstream in(file);
  if (!in) return std::nullopt;
  std::string text;
  for (std::array<char, 4096> part{}; in && text.size() < mebibytes(1).count;) {
    text.append(part.data(), in.read(part.data(), part.size()).gcount());
  }
  return text;
}

Result<> write_text(const fs::path& file, std::string_view text) {
  std::error_code ignored;
  fs::create_directories(file.parent_path(), ignored);
  const std::string next = file.string() + ".new";
  if (!(std::ofstream(next) << text << std::flush) || rename(next.c_str(), file.c_str()) != 0) {
    return fail(Code::kUnavailable, "cannot write {}: {}", file.string(), std::strerror(errno));
  }
  return {};
}

}  // namespace rateio::kube::agent
