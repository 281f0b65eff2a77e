#include "kube/plugin/cdi.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>

#include "base/text.h"
#include "config/text_file.h"
#include "config/yaml.h"
#include "kube/objects/from_yaml.h"
#include "kube/objects/names.h"

namespace rateio::kube {
namespace {

constexpr std::string_view kSpecPrefix = "rateio.dev-gpu-";
constexpr Bytes kLargestSpec = mebibytes(4);
// Of `nvidia-ctk cdi generate`, and of the GPU Operator's toolkit.
constexpr auto kToolkitKinds =
    std::to_array<std::string_view>({"nvidia.com/gpu", "management.nvidia.com/gpu"});
constexpr std::string_view kMainControl = "/dev/nvidiactl";
constexpr auto kControlDevices = std::to_array<std::string_view>(
    {kMainControl, "/dev/nvidia-uvm", "/dev/nvidia-uvm-tools", "/dev/nvidia-modeset"});

// A runtime refuses a spec with a field that is newer than itself.
Json only(Field entry, std::initializer_list<std::string_view> names) {
  Json json = object();
  for (const std::string_view name : names) {
    if (entry[name]) member(json, name) = *entry[name].json();
  }
  return json;
}

void read_common_edits(Field edits, DriverEdits& driver) {
  for (std::string& variable : edits["env"].strings()) {
    if (!variable.starts_with("NVIDIA_VISIBLE_DEVICES=")) {
      driver.variables.push_back({std::move(variable)});
    }
  }
  for (const Field hook : edits["hooks"].items()) {
    Json& copy = driver.hooks.emplace_back(only(hook, {"hookName", "path", "args", "env"}));
    const std::string_view timeout = hook["timeout"].text();
    int64_t seconds = 0;
    std::from_chars(timeout.begin(), timeout.end(), seconds);
    if (seconds > 0) member(copy, "timeout") = {seconds};
  }
  for (const Field mount : edits["mounts"].items()) {
    // The pipes of an MPS daemon that is not ours.
    if (mount["containerPath"].text() == "/tmp/nvidia-mps") continue;
    driver.mounts.push_back(only(mount, {"hostPath", "containerPath", "type", "options"}));
  }
}

void read_device_nodes(Field edits, std::string_view device, DriverEdits& driver) {
  for (const Field node : edits["deviceNodes"].items()) {
    const std::string path = node["path"].string();
    const std::string_view host = node["hostPath"].text();
    if (std::ranges::contains(kControlDevices, path)) driver.control_devices.insert(path);
    if (path == kMainControl && host.ends_with(path)) {
      driver.device_root = host.substr(0, host.size() - path.size());
    }
    if (device.starts_with("GPU-") && path.starts_with("/dev/dri/")) {
      driver.render_devices[std::string(device)].push_back(path);
    }
  }
}

// Ours apart, and those of the first folder first, as the runtime prefers them.
std::vector<std::filesystem::path> spec_files(const PluginOptions& options) {
  std::vector<std::filesystem::path> files;
  for (const std::filesystem::path& folder : {options.cdi, options.toolkit_specs}) {
    const auto first = std::ssize(files);
    std::error_code error;
    for (std::filesystem::directory_iterator entry(folder, error), end; entry != end;
         entry.increment(error)) {
      const std::filesystem::path& file = entry->path();
      if ((file.extension() == ".yaml" || file.extension() == ".json") &&
          !file.filename().native().starts_with(kSpecPrefix)) {
        files.push_back(file);
      }
    }
    // "nvidia.yaml" is renewed with the driver, and comes before the Operator's "management...".
    std::ranges::sort(files.begin() + first, files.end(), std::greater());
  }
  return files;
}

// As on nodes that have no toolkit. CUDA's images look there for libraries and programs.
DriverEdits edits_of_folder(const std::filesystem::path& folder) {
  return {
      .mounts = {object({{"hostPath", folder.native()},
                         {"containerPath", "/usr/local/nvidia"},
                         {"options", array({"ro", "nosuid", "nodev", "rbind", "rprivate"})}})},
      .control_devices = {std::string(kMainControl), "/dev/nvidia-uvm", "/dev/nvidia-uvm-tools"}};
}

}  // namespace

Result<std::optional<DriverEdits>> read_toolkit_spec(std::string_view text, std::string_view file) {
  const Json json = json_of_yaml(*RATEIO_TRY(config::parse_yaml(text, file)));
  const Field spec(json);
  if (!std::ranges::contains(kToolkitKinds, spec["kind"].text())) return std::nullopt;
  if (!is_utf8(wire::to_string(json))) return fail(Code::kInvalid, "{} is not UTF-8", file);
  DriverEdits driver;
  read_common_edits(spec["containerEdits"], driver);
  read_device_nodes(spec["containerEdits"], {}, driver);
  for (const Field device : spec["devices"].items()) {
    read_device_nodes(device["containerEdits"], device["name"].text(), driver);
  }
  if (driver.mounts.empty() || !driver.control_devices.contains(std::string(kMainControl))) {
    return fail(Code::kInvalid, "{} lacks the driver's libraries or {}", file, kMainControl);
  }
  return driver;
}

Result<DriverEdits> find_driver_edits(const PluginOptions& options) {
  std::string problem;
  for (const std::filesystem::path& file : spec_files(options)) {
    auto driver = config::read_text_file(file, kLargestSpec).and_then([&](const std::string& text) {
      return read_toolkit_spec(text, file.native());
    });
    if (driver && *driver) return std::move(**driver);
    if (!driver && problem.empty()) problem = " (" + driver.error().message + ")";
  }
  if (!options.driver.empty()) return edits_of_folder(options.driver);
  return fail(Code::kUnavailable,
              "neither {} nor {} has a CDI spec of NVIDIA's driver{}; on the node, run: nvidia-ctk "
              "cdi generate --output {}",
              options.cdi.native(), options.toolkit_specs.native(), problem,
              (options.cdi / "nvidia.yaml").native());
}

std::string cdi_device(Slot slot) { return fmt::format("{}={}", kCardsLimit, slot_name(slot)); }

std::string cdi_file_name(Slot slot) {
  return fmt::format("{}{}.json", kSpecPrefix, slot_name(slot));
}

std::string cdi_spec(Slot slot, const Delivery& delivery, const DriverEdits& driver) {
  std::set<std::string> files = driver.control_devices;
  files.insert(delivery.device_files.begin(), delivery.device_files.end());
  for (const std::string& uuid : delivery.uuids) {
    if (const auto found = driver.render_devices.find(uuid); found != driver.render_devices.end()) {
      files.insert(found->second.begin(), found->second.end());
    }
  }
  // With no numbers, so that the runtime reads those of today from the node's files.
  Json nodes = array_of(files, [&](const std::string& file) {
    return object({{"path", file}, {"hostPath", driver.device_root + file}});
  });
  Json variables{driver.variables};
  // Or NVIDIA's runtime, where it is the default, would add the cards that the variable names.
  append(variables, "NVIDIA_VISIBLE_DEVICES=void");
  Json edits = object({{"env", std::move(variables)},
                       {"deviceNodes", std::move(nodes)},
                       {"hooks", Json{driver.hooks}},
                       {"mounts", Json{driver.mounts}}});
  Json device = object({{"name", slot_name(slot)}, {"containerEdits", std::move(edits)}});
  return wire::to_string(object(
      {{"cdiVersion", "0.5.0"}, {"kind", kCardsLimit}, {"devices", array({std::move(device)})}}));
}

}  // namespace rateio::kube
