// What operators write: flags, YAML, Triton's configs, and the JSON beside an encoder.
#include "backend/onnx/runtime_message.h"
#include "base/text.h"
#include "config/cell.h"
#include "config/control.h"
#include "config/encoder.h"
#include "config/ensemble_steps.h"
#include "config/hub.h"
#include "config/listen.h"
#include "config/load.h"
#include "config/text_file.h"
#include "config/timestamp.h"
#include "config/upstream.h"
#include "config/yaml.h"
#include "engine/entries.h"
#include "engine/permits.h"
#include "engine/text/parts.h"
#include "engine/triton/migration.h"
#include "load/read_scenario.h"
#include "net/url.h"
#include "target.h"
#include "usage/calendar.h"

namespace rateio::fuzz {
namespace {

// One value of any kind, on each line.
Result<> flag_values(std::string_view input) {
  RATEIO_CHECK(is_utf8(printable(input)) && is_utf8(quote(input)));
  RATEIO_CHECK(net::percent_decode(net::percent_encode(input)) == input);
  backend::onnx::readable(input);
  static const usage::Calendar calendar = sure(usage::Calendar::in("America/Sao_Paulo"));
  for (const auto line : std::views::split(input, '\n')) {
    const std::string_view text(line);
    if (const auto time = parse_duration(text); passes(time)) to_string(*time);
    if (const auto size = parse_bytes(text); passes(size)) to_string(*size);
    if (const auto url = net::parse_url(text); passes(url)) {
      RATEIO_CHECK(to_string(sure(net::parse_url(to_string(*url)))) == to_string(*url));
    }
    if (const auto address = config::parse_address(text); passes(address)) {
      RATEIO_CHECK(sure(config::parse_address(to_string(*address))) == *address);
    }
    if (const auto file = config::parse_hub_file(text); passes(file)) {
      RATEIO_CHECK(sure(config::parse_hub_file(config::to_string(*file))) == *file);
      RATEIO_CHECK(
          config::place_of(*file, "/cache").lexically_normal().native().starts_with("/cache/"));
    }
    for (const auto& period : {calendar.parse_date(text), calendar.parse_month(text, {})}) {
      if (passes(period)) calendar.time_name(period->to);
    }
    config::parse_timestamp(text);
    config::parse_count(text);
    config::parse_decimal(std::string(text), ';');
  }
  return {};
}

size_t depth_of(const config::YamlNode& node) {
  size_t deepest = 0;
  for (const auto& child : node.children) deepest = std::max(deepest, 1 + depth_of(*child.value));
  return deepest;
}

Result<> yaml_tree(std::string_view input) {
  const auto tree = RATEIO_TRY(config::parse_yaml(RATEIO_TRY(config::decode_text(input)), "f"));
  RATEIO_CHECK(depth_of(*tree) <= config::kDeepestYaml);
  return {};
}

// The files that the seeds name.
void write_neighbours() {
  for (const char* name :
       {"m.onnx", "m.gguf", "m.py", "e/model.onnx", "e/tokenizer.json", "key", "cert.pem",
        "repository/a/1/model.onnx", "repository/a/2/model.onnx", "repository/b/1/model.onnx",
        "repository/b/1/model.py", "repository/a/labels.txt", "repository/a/warmup/data"}) {
    write(name, "a-key-in-a-file.");
  }
  write("trace.csv", "timestamp,prompt_tokens,output_tokens\n0,10,5\n0.5,200,7\n2,30,90\n");
  write("inputs.json", R"({"messages": [{"role": "user", "content": "hi"}]})");
}

// As far as `rateio serve` goes before it looks at a model's weights.
Result<config::Config> set_up(const config::Arguments& arguments) {
  config::Config config = RATEIO_TRY(config::load(arguments));
  RATEIO_TRY(config::start_control({}, config));
  config::select_models(config);
  std::vector<device::Device> devices;
  for (const config::Device& device : config.devices) {
    devices.push_back({.name = device.name, .lanes = {{}}, .budget = mebibytes(1024)});
    if (device.kind == config::Device::Kind::kCuda) devices.back().cuda_index = devices.size() - 1;
  }
  if (devices.empty()) devices.push_back({.name = "cpu", .lanes = {{}}});
  config::link_ensembles(config);
  engine::text::add_parts(config);
  RATEIO_TRY(engine::split_by_sandbox(config));
  const engine::Permits permits = RATEIO_TRY(engine::permit_devices(config, devices));
  engine::give_own_workers(config, devices, permits);
  engine::warn_of_ignored_fields(config, devices, permits);
  for (const auto& own : permits.tenants) RATEIO_CHECK(!own.empty());
  for (const auto& own : permits.models) RATEIO_CHECK(!own.empty());
  std::ranges::for_each(config.warnings, check_message);
  for (const config::Model& model : config.models) {
    if (model.problem) check_message(*model.problem);
    RATEIO_CHECK(is_utf8(model.name) && (!model.upstream || is_utf8(model.upstream->model)));
  }
  return config;
}

Result<> server_config(std::string_view input) {
  [[maybe_unused]] static const bool once = (write_neighbours(), true);
  RATEIO_TRY(set_up({.file = write("rateio.yaml", input)}));
  return {};
}

// The config.pbtxt of the models "a", "b" and "c". The last has no files, like an ensemble.
Result<> triton_config(std::string_view input) {
  [[maybe_unused]] static const bool once = (write_neighbours(), true);
  const auto [a, b, c] = parts<3>(input);
  write("repository/a/config.pbtxt", a);
  write("repository/b/config.pbtxt", b);
  const std::filesystem::path last = write("repository/c/config.pbtxt", c).parent_path();
  std::filesystem::create_directory(last / "1");
  const config::Config config = RATEIO_TRY(set_up({.repositories = {last.parent_path()}}));
  for (const config::Model& model : config.models) {
    if (model.problem && !parts<3>(input).at(model.name[0] - 'a').empty()) {
      return fail(Code::kInvalid, "{}", *model.problem);
    }
  }
  return {};
}

// An object of the files, by their names.
Result<> encoder_recipe(std::string_view input) {
  const wire::Json all = RATEIO_TRY(wire::parse_json(input));
  config::JsonFiles files = [&](const std::string& name) {
    return all.find(name) != nullptr ? *all.find(name) : wire::Json();
  };
  const config::Recipe recipe = RATEIO_TRY(config::work_out_recipe(
      {}, "acme/tiny", files, [&](const config::Source&) { return files; }));
  RATEIO_CHECK(recipe.max_tokens > 0 && recipe.max_tokens <= config::kMostTokensInAText);
  check_message(describe(recipe));
  return {};
}

Result<> load_scenario(std::string_view input) {
  [[maybe_unused]] static const bool once = (write_neighbours(), true);
  const load::Scenario scenario = RATEIO_TRY(load::read_scenario(write("load.yaml", input), {}));
  for (const load::Stream& stream : scenario.streams) {
    for (const auto& [name, value] : stream.headers) {
      RATEIO_CHECK((name + value).find_first_of("\r\n") == std::string::npos);
    }
    sure(wire::parse_json(sure(wire::encode_json_request({}, stream.parameters, true)).body));
    RATEIO_CHECK(is_utf8(stream.model.name) && is_utf8(stream.model.version));
    if (stream.concurrency > 0) continue;
    load::Schedule schedule(stream.arrivals, scenario.warmup, scenario.duration,
                            load::make_random(scenario.seed, stream.name, "arrivals"));
    Duration last = Duration::min();
    for (int i = 0; i < 16; ++i) {
      const std::optional<Duration> due = schedule.next();
      if (!due) break;
      RATEIO_CHECK(std::exchange(last, *due) <= *due && *due < scenario.duration);
    }
  }
  return {};
}

}  // namespace

std::vector<Target> config_targets() {
  return {{"flag_values", flag_values},       {"yaml", yaml_tree},
          {"server_config", server_config},   {"triton_config", triton_config},
          {"encoder_recipe", encoder_recipe}, {"load_scenario", load_scenario}};
}

}  // namespace rateio::fuzz
