// The Container Device Interface: a file that tells the runtime what to add to a container.
#pragma once

#include <map>

#include "kube/objects/field.h"
#include "kube/plugin/slot.h"

namespace rateio::kube {

// What a container needs of the driver, whichever its cards are.
struct DriverEdits {
  // As CDI writes them.
  Json::Array variables;
  Json::Array hooks;
  Json::Array mounts;
  std::set<std::string> control_devices;
  // What comes before "/dev" on the node, where the driver runs in a container of its own.
  std::string device_root;
  // Under /dev/dri, for graphics, by the card's UUID.
  std::map<std::string, std::vector<std::string>> render_devices;
};

// From the YAML or JSON of a spec that NVIDIA's toolkit generated. Nothing for anyone else's spec.
Result<std::optional<DriverEdits>> read_toolkit_spec(std::string_view text, std::string_view file);

// Reads the files anew, since they change with the driver.
Result<DriverEdits> find_driver_edits(const PluginOptions& options);

// "rateio.dev/gpu=slot-7"
std::string cdi_device(Slot slot);
std::string cdi_file_name(Slot slot);
std::string cdi_spec(Slot slot, const Delivery& delivery, const DriverEdits& driver);

}  // namespace rateio::kube
