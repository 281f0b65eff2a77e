#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "cli/commands.h"
#include "cli/setup.h"
#include "engine/model_loader.h"
#include "wire/json_response.h"

namespace rateio::cli {
namespace {

struct Verdict {
  std::string model;
  int64_t version = 1;
  bool servable = false;
  uint32_t max_batch = 0;
  bool padded = false;
  std::string detail;
};

std::string describe_batching(const engine::ServedModel& model) {
  if (model.unbatched_because) return "runs unbatched: " + *model.unbatched_because;
  std::string text = fmt::format("runs in batches of up to {}", model.max_batch);
  if (model.padding) text += ", padded to one length";
  if (model.unpadded_because) text += ", of equal shapes only: " + *model.unpadded_because;
  return text;
}

// As when serving, one device that takes the model is enough.
Verdict try_model(size_t id, const Setup& setup) {
  const config::Model& model = setup.config.models[id];
  Verdict verdict{printable(model.name), model.version};
  for (const DeviceId device : setup.permits.models[id]) {
    const auto loaded =
        engine::load_model(model, setup.devices[index_of(device)], setup.config.hub_cache, {});
    if (!loaded) {
      verdict.detail = "cannot be served: " + printable(loaded.error().message);
      continue;
    }
    verdict.servable = true;
    verdict.max_batch = loaded->served.max_batch;
    verdict.padded = loaded->served.padding.has_value();
    verdict.detail = describe_batching(loaded->served);
    break;
  }
  return verdict;
}

void print_table(const std::vector<Verdict>& verdicts) {
  size_t width = 5;
  for (const Verdict& verdict : verdicts) width = std::max(width, verdict.model.size());
  fmt::println("{:<{}}  VERSION  STATUS  DETAIL", "MODEL", width);
  for (const Verdict& verdict : verdicts) {
    fmt::println("{:<{}}  {:<7}  {:<6}  {}", verdict.model, width, verdict.version,
                 verdict.servable ? "ok" : "failed", verdict.detail);
  }
}

void print_json(const std::vector<Verdict>& verdicts) {
  std::string json;
  for (const Verdict& verdict : verdicts) {
    json += json.empty() ? "\n  {\"model\": " : ",\n  {\"model\": ";
    wire::append_json_string(json, verdict.model);
    json +=
        fmt::format(R"(, "version": {}, "servable": {}, "max_batch": {}, "padded": {}, "detail": )",
                    verdict.version, verdict.servable, verdict.max_batch, verdict.padded);
    wire::append_json_string(json, verdict.detail);
    json += '}';
  }
  fmt::println("[{}\n]", json);
}

}  // namespace

int check(const config::Arguments& arguments, Format format) {
  const auto setup = set_up(arguments);
  if (!setup) return setup.error();
  std::vector<Verdict> verdicts;
  verdicts.reserve(setup->config.models.size());
  for (size_t id = 0; id < setup->config.models.size(); ++id) {
    verdicts.push_back(try_model(id, *setup));
  }
  (format == Format::kJson ? print_json : print_table)(verdicts);
  return std::ranges::all_of(verdicts, &Verdict::servable) ? kDone : kFailed;
}

}  // namespace rateio::cli
