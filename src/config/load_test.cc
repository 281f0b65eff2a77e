#include "config/load.h"

#include <fmt/format.h>
#include <gmock/gmock.h>

#include "config/hub.h"
#include "config/scratch_folder.h"

namespace rateio::config::load_test {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using testing::Optional;

struct Case {
  std::string text;
  std::string message;
};

constexpr const char* kModel = "\nmodels: {m: {path: m.onnx}}\n";

class Load : public ScratchFolder {
 protected:
  void SetUp() override {
    ScratchFolder::SetUp();
    write("m.onnx");
    set_variable("A_KEY", "alpha");
    set_variable("B_KEY", "beta");
    set_variable("EMPTY_KEY", " ");
    set_variable("UNSET_KEY", std::nullopt);
  }

  Config loaded(std::string_view text, Arguments arguments = {}) {
    arguments.file = write("rateio.yaml", text);
    Result<Config> config = load(arguments);
    if (!config) throw std::runtime_error(config.error().message);
    return *std::move(config);
  }

  std::string refusal(std::string_view text, Arguments arguments = {}) {
    arguments.file = write("rateio.yaml", text);
    return load(arguments).error_or(Error{.message = "accepted"}).message;
  }

  void expect_refused(const std::vector<Case>& cases, const std::string& suffix = "") {
    for (const auto& [text, message] : cases) {
      EXPECT_THAT(refusal(text + suffix), HasSubstr("rateio.yaml:" + message)) << text;
    }
  }
};

TEST_F(Load, ReadsEverySetting) {
  write("keys/b",
        "\xEF\xBB\xBF"
        "from-file\r\n");
  const Config config = loaded(R"(
listen: {http: "[::1]:1", grpc: ":2", metrics: 3}
state: ./state
limits: {request_size: 1MiB, queued_size: 2MiB, connections: 1_000}
devices:
  cpu0: {kind: cpu, cores: [0, 2-3]}
  gpu0: {kind: cuda, id: gpu-AB12}
tenants:
  a: {keys: env:A_KEY}
  b:
    keys:
      - file: keys/b
      - sha256:BA7816BF8F01CFEA414140DE5DAE2223B00361A396177A9CB410FF61F20015AD
    anonymous: yes
models:
  z: {path: hf://o/r@v1/z.onnx}
  m: {path: m.onnx, tenants: a, slo: 50ms, timeout: 2s, overload: queue, max_batch: 8, max_queue: 9}
)");
  EXPECT_EQ(net::to_string(config.listen.http), "[::1]:1");
  EXPECT_EQ(net::to_string(config.listen.grpc), "127.0.0.1:2");
  EXPECT_EQ(net::to_string(config.listen.metrics), "127.0.0.1:3");
  EXPECT_EQ(config.hub_cache, folder / "state/hub");
  EXPECT_EQ(config.limits.request_size, mebibytes(1));
  EXPECT_EQ(config.limits.queued_size, mebibytes(2));
  EXPECT_EQ(config.limits.connections, 1000);
  EXPECT_THAT(config.devices.at(0).cores, ElementsAre(0, 2, 3));
  EXPECT_EQ(config.devices.at(1).kind, Device::Kind::kCuda);
  EXPECT_EQ(config.devices.at(1).id, "GPU-ab12");
  EXPECT_FALSE(config.open);
  EXPECT_THAT(config.tenants.at(0).keys, ElementsAre(sha256("alpha")));
  EXPECT_FALSE(config.tenants.at(0).anonymous);
  EXPECT_THAT(config.tenants.at(1).keys, ElementsAre(sha256("from-file"), sha256("abc")));
  EXPECT_TRUE(config.tenants.at(1).anonymous);
  const Model& model = config.models.at(0);
  EXPECT_EQ(to_string(model.source), folder / "m.onnx");
  EXPECT_THAT(model.tenants, ElementsAre("a"));
  EXPECT_EQ(model.slo, 50ms);
  EXPECT_EQ(model.timeout, 2s);
  EXPECT_EQ(model.overload, Model::Overload::kQueue);
  EXPECT_EQ(model.max_batch, 8);
  EXPECT_EQ(model.max_queue, 9);
  EXPECT_EQ(model.problem, std::nullopt);
  EXPECT_EQ(to_string(config.models.at(1).source), "hf://o/r@v1/z.onnx");
  EXPECT_THAT(config.warnings, IsEmpty());
}

TEST_F(Load, ReadsHowDevicesAreShared) {
  const Config config = loaded(R"(
floor: {Batch: 47.1 %, experiment: 2.9%}
tenants:
  a: {keys: env:A_KEY, share: 0.5, class: Batch, isolation: dedicated, devices: gpu1,
      quota: {requests_per_second: 2.5, device_time: 50%, queued_size: 1MiB}}
  b: {keys: env:B_KEY, quota: {requests_per_second: 1_000, burst: 7}}
models: {m: {path: m.onnx, class: experiment, devices: [gpu0, gpu1, gpu0]}})");
  EXPECT_THAT(config.floor, ElementsAre(0, testing::DoubleEq(0.471), testing::DoubleEq(0.029)));
  const Tenant& a = config.tenants.at(0);
  EXPECT_EQ(a.share, 0.5);
  EXPECT_EQ(a.highest_class, Class::kBatch);
  EXPECT_TRUE(a.dedicated);
  EXPECT_THAT(a.devices, ElementsAre("gpu1"));
  EXPECT_EQ(a.quota.requests_per_second, 2.5);
  EXPECT_EQ(a.quota.burst, 3);
  EXPECT_EQ(a.quota.device_time, 0.5);
  EXPECT_EQ(a.quota.queued_size, mebibytes(1));
  const Tenant& b = config.tenants.at(1);
  EXPECT_EQ(b.share, 1);
  EXPECT_EQ(b.highest_class, Class::kOnline);
  EXPECT_FALSE(b.dedicated);
  EXPECT_EQ(b.quota.burst, 7);
  EXPECT_EQ(b.quota.device_time, std::nullopt);
  EXPECT_EQ(config.models.at(0).highest_class, Class::kExperiment);
  EXPECT_THAT(config.models.at(0).devices, ElementsAre("gpu0", "gpu1"));
  EXPECT_THAT(config.warnings, IsEmpty());
  EXPECT_THAT(loaded(std::string("floor: 10%") + kModel).floor, ElementsAre(0, 0.1, 0));
}

TEST_F(Load, BoundsSharesQuotasAndTheFloor) {
  const std::string start = "tenants:\n a:\n  anonymous: true\n  ";
  expect_refused(
      {
          {start + "share: 0", "4: tenants.a.share: must be a number from 0.001 to 1000000"},
          {start + "share: .nan", "4: tenants.a.share: must be a number"},
          {start + "devices: []", "4: tenants.a.devices: is empty"},
          {start + "quota: {burst: 5}", "4: tenants.a.quota.burst: needs requests_per_second"},
          {start + "quota: {requests_per_second: 0}", "4: tenants.a.quota.requests_per_second: m"},
          {start + "quota: {device_time: 0%}", "4: tenants.a.quota.device_time: must be a perc"},
          {start + "quota: {device_time: 101%}", "4: tenants.a.quota.device_time: must be a perc"},
          {start + "quota: {device_time: 0.5}", "4: tenants.a.quota.device_time: must be a perc"},
          {start + "quota: {queued_size: 64}", "4: tenants.a.quota.queued_size: must be at least"},
          {"floor: 51%", "1: floor: must be a percentage from 0% to 50%"},
          {"floor: {batch: 30%, experiment: 30%}", "1: floor: adds up to 60%"},
          {"floor: {online: 5%}", "1: floor.online: unknown key; the keys here are batch, exp"},
      },
      kModel);
}

TEST_F(Load, ReadsHowToPad) {
  const std::string start = "models:\n m:\n  path: m.onnx\n  pad: ";
  const Padding padding = loaded(start + R"({side: Left, trim: [y, {z: {axis: [2, 3]}}],
    inputs: {"ids:0": 7, words: "", sound: {value: -.inf, axis: 2}}})")
                              .models.at(0)
                              .padding.value_or(Padding{});
  using testing::FieldsAre;
  EXPECT_THAT(padding.inputs, ElementsAre(FieldsAre("ids:0", ElementsAre(1), "7"),
                                          FieldsAre("words", ElementsAre(1), ""),
                                          FieldsAre("sound", ElementsAre(2), "-.inf")));
  EXPECT_THAT(padding.outputs, ElementsAre(FieldsAre("y", ElementsAre(1), ""),
                                           FieldsAre("z", ElementsAre(2, 3), "")));
  EXPECT_TRUE(padding.left);
  expect_refused({
      {start + "true", "4: models.m.pad: must be a section"},
      {start + "{trim: y}", "4: models.m.pad: needs each input"},
      {start + "{inputs: [x]}", "4: models.m.pad.inputs: needs each input"},
      {start + "{inputs: {x: [PAD]}}", "4: models.m.pad.inputs.x: needs the value"},
      {start + "{inputs: {x: {axis: 2}}}", "4: models.m.pad.inputs.x: needs the value"},
      {start + "{inputs: {x: {value: 0, axis: 0}}}", "4: models.m.pad.inputs.x.axis: axis 0 is"},
      {start + "{inputs: {x: 0}, trim: [y, y]}", R"(4: models.m.pad.trim: "y" is listed twice)"},
  });
}

TEST_F(Load, TakesTheDefaultPriorityFromConfigPbtxt) {
  write("repo/m/1/model.onnx");
  write("repo/m/config.pbtxt", "dynamic_batching { priority_levels: 3 default_priority_level: 2 }");
  EXPECT_EQ(loaded("repository: repo").models.at(0).default_priority, 2);
}

TEST_F(Load, IsOpenOnLoopbackWithNoTenants) {
  const Config config = loaded(kModel);
  EXPECT_TRUE(config.open);
  EXPECT_EQ(config.tenants.at(0).name, "default");
  EXPECT_TRUE(config.tenants.at(0).anonymous);
  EXPECT_EQ(net::to_string(config.listen.http), "127.0.0.1:8000");
}

TEST_F(Load, ReadsFilesHoweverTheyWereSaved) {
  write("é😀.onnx");
  set_variable("HOME", folder);
  const std::string clean = "models:\n  m:\n    path: é😀.onnx\n    overload: queue\n";
  std::string little = "\xFF\xFE";
  std::string big;
  for (const char16_t unit :
       std::u16string(u"models:\r\n  m:\r\n    path: é😀.onnx\r\n    overload: queue\r\n")) {
    little += {static_cast<char>(unit), static_cast<char>(unit >> 8)};
    big += {static_cast<char>(unit >> 8), static_cast<char>(unit)};
  }
  for (const std::string& text : std::vector<std::string>{
           clean, "\xEF\xBB\xBF" + clean, little, big, "---\n" + clean + "\t\n\t# caf\xE9\n---\n",
           "Models:\r  m:\r    PATH: ~/é😀.onnx\r    Overload: Queue",
           "{\n\t\"models\": {\"m\": {\"path\": \"é😀.onnx\", \"overload\": \"queue\"}}\n}",
           "x-a: &a {path: no, overload: queue}\nmodels: {m: {path: é😀.onnx, <<: [*a]}}"}) {
    const Model model = loaded(text).models.at(0);
    EXPECT_EQ(to_string(model.source), folder / "é😀.onnx") << text;
    EXPECT_EQ(model.overload, Model::Overload::kQueue) << text;
  }
}

TEST_F(Load, NamesTheLineAndKeyOfAMistake) {
  const std::string start = "models:\n  m:\n    path: m.onnx\n    ";
  expect_refused({
      {start + "slos: 5ms", R"(4: models.m.slos: unknown key; did you mean "slo"?)"},
      {start + "overload: sheed",
       R"(4: models.m.overload: "sheed" is not one of shed, queue; did)"},
      {start + "tenants: [defualt]", R"(4: models.m.tenants: unknown tenant "defualt"; did you)"},
      {start + "slo: 50", R"(4: models.m.slo: "50" is not a duration)"},
      {start + "slo: 0ms", "4: models.m.slo: must be above zero"},
      {start + "slo:\n\n\n", "4: models.m.slo: has no value"},
      {start + "max_batch: 0", "4: models.m.max_batch: must be a whole number from 1 to 65536"},
      {start + "max_queue: 1.000", "4: models.m.max_queue: must be a whole number"},
      {start + "max_batch: [1]", "4: models.m.max_batch: must be a single value, not a list"},
      {start + "path: b", "4: models.m.path: duplicate key; the first is on line 3"},
      {start + "PATH: b", "4: models.m.path: duplicate key; the first is on line 3"},
      {start + "slo: \"5ms\n    timeout: 1s\n", "4: not valid YAML: a quote is never closed"},
      {start + "tenants: [a\n\n", R"(4: not valid YAML: a "," or a closing "]" is missing)"},
      {"models:\n\tm: {path: m.onnx}", "2: this line is indented with a tab"},
      {"models:\n  m:\n    path: m.onnx\n\tslo: 1s", "4: this line is indented with a tab"},
      {"models:\n\u00A0 m: {path: m.onnx}", "2: this line has a no-break"},
      {"models:\n  m:\u00A0{path: m.onnx}", "2: this line has a no-break"},
      {"```yaml\nmodels:\n```", "1: this line is a Markdown code fence"},
      {"models: {a/b: {path: m.onnx}}", "1: models.a/b: not a valid name: a name has 1 to 255"},
      {"models: [m.onnx]", "1: models: must be a section"},
      {"models: {m: {slo: 1s}}", "1: models.m: has no path"},
      {"models: {m: {path: hf://o}}", R"(1: models.m.path: "hf://o" names no file)"},
      {"models: {m: {path: hf://o/r, encoder: {base: hf://o/r/f}}}", "1: models.m.encoder.base: "},
      {kModel + std::string("---\ntenants: {}"), "4: a second YAML document"},
      {"# nothing\n", "1: the file is empty"},
      {"models:", "1: has no models"},
      {",", "1: not valid YAML"},
  });
}

TEST_F(Load, RefusesWhatWouldBeSharedOrAmbiguous) {
  expect_refused(
      {
          {"tenants:", "1: tenants: is empty"},
          {"tenants: []", "1: tenants: is empty"},
          {"devices: {}", "1: devices: is empty"},
          {"tenants: {a: {keys: []}}", "1: tenants.a: has no keys"},
          {"tenants: {a: {anonymous: false}}", "1: tenants.a: has no keys"},
          {"tenants:\n a: {anonymous: true}\n b: {anonymous: true}",
           R"(3: tenants.b.anonymous: tenant "a" is anonymous too)"},
          {"tenants:\n a: {keys: env:A_KEY}\n b: {keys: [env:B_KEY, env:A_KEY]}",
           R"(3: tenants.b.keys: tenant "a" has the same key)"},
          {"tenants: {a: {keys: env:UNSET_KEY}}",
           "1: tenants.a.keys: the environment variable UNSET_KEY is not set"},
          {"tenants: {a: {keys: env:EMPTY_KEY}}",
           "1: tenants.a.keys: the environment variable EMPTY_KEY is empty"},
          {"listen: {http: 0.0.0.0:8001}", "1: listen.http: http and grpc would both listen on"},
          {"listen: {http: 70000}", R"(1: listen.http: "70000" is not an address)"},
          {"limits: {request_size: 64}", "1: limits.request_size: must be at least 256 bytes"},
          {"devices:\n a: {kind: cpu, cores: 0-2}\n b: {kind: cpu, cores: 2}",
           R"(3: devices.b: core 2 already belongs to device "a")"},
          {"devices: {a: {kind: cpu}, b: {kind: cpu, cores: 2}}", "1: devices.b: shares cores"},
          {"devices: {a: {kind: cuda}, b: {kind: cuda, id: 0}}", "1: devices.b: card 0 already"},
          {"devices: {a: {kind: gpu}}",
           R"(1: devices.a.kind: "gpu" is not one of cpu, cuda; did you mean "cuda"?)"},
      },
      kModel);
  expect_refused({{"models: {m: {path: m.onnx, tenants: []}}", "1: models.m.tenants: is empty"},
                  {"models: {m: {path: m.onnx, tenants: }}", "1: models.m.tenants: is empty"}});
}

TEST_F(Load, NeverRepeatsAKey) {
  write("two.key", "s3cret\ns3cret\n");
  for (const char* tenant :
       {"{keys: [s3cret]}", "{keys: s3cret}", "{keys: {s3cret}}", "{keys: {s3cret, s3cret}}",
        "{keys: [env:s3cret]}", "{keys: [sha256:s3cret]}", "{keys: [user:s3cret]}",
        "{keys: [*s3cret]}", "{keys: [!s3cret ]}", "{keys: [\"s3cret]}", R"({keys: ["\s3cret"]})",
        "{keys: env:A_KEY, s3cret}", "{keys:s3cret}", "{key: s3cret}", "{anonymous: s3cret}",
        "s3cret", "[s3cret]", "{keys: file:two.key}"}) {
    const std::string message = refusal(fmt::format("tenants:\n  a: {}{}", tenant, kModel));
    EXPECT_THAT(message, HasSubstr("rateio.yaml:2: ")) << tenant;
    EXPECT_THAT(message, Not(HasSubstr("3cret"))) << tenant;
  }
}

TEST_F(Load, BoundsSizeDepthAndAliases) {
  std::string bomb = "x-0: &a0 [x]\n";
  for (int i = 1; i < 25; ++i)
    bomb += fmt::format("x-{0}: &a{0} [*a{1}, *a{1}, *a{1}]\n", i, i - 1);
  EXPECT_THAT(refusal(bomb), HasSubstr("limit of 250000 values"));
  EXPECT_THAT(refusal("a: &a [*a]"), HasSubstr("inside its own anchor"));
  EXPECT_THAT(refusal("a: " + std::string(10'000, '[')), HasSubstr("limit of 32 levels"));
  EXPECT_THAT(refusal(kModel + std::string(1 << 20, '#')), HasSubstr("limit of 1 MiB"));
  EXPECT_THAT(refusal(std::string("\x08\x07\x12\0\0", 5)), HasSubstr("is not a text file"));
}

TEST_F(Load, KeepsTheOperatorsKeysApartFromEveryTenants) {
  const std::string tenants = "tenants: {a: {keys: env:A_KEY}}\n";
  EXPECT_EQ(loaded(tenants + "admin_keys: [env:B_KEY]\n" + kModel).admin_keys.size(), 1);
  for (const std::string key : {"admin_keys", "metrics_keys"}) {
    EXPECT_THAT(refusal(tenants + key + ": [env:A_KEY]\n" + kModel),
                HasSubstr(R"(tenant "a" has the same key)"));
  }
}

TEST_F(Load, SaysWhereACommaHasCutANumber) {
  for (const char* line : {"billing: {price_per_hour: 2,50}\n", "limits: {connections: 1,000}\n"}) {
    EXPECT_THAT(refusal(std::string(line) + kModel), HasSubstr("a comma has cut a number"));
  }
}

TEST_F(Load, NamesAMisspeltQuota) {
  expect_refused({{"tenants: {a: {anonymous: true, quota: {memroy: 1GiB}}}",
                   R"(1: tenants.a.quota.memroy: unknown key; did you mean "memory"?)"}},
                 kModel);
}

TEST_F(Load, ReadsTheSandboxSectionAndNotesWhereKeysAre) {
  const auto key = write("a.key", "a key");
  const Sandboxes read =
      loaded(R"(sandbox: {MPS: yes, strict: true, hang_limit: 2s, run_limit: 1 hour, overhead: 1GiB}
tenants: {a: {keys: file:a.key, isolation: sandboxed}}
models: {m: {path: m.onnx}})")
          .sandboxes;
  EXPECT_TRUE(read.mps && read.strict);
  EXPECT_EQ(read.hang_limit, std::chrono::seconds(2));
  EXPECT_EQ(read.run_limit, std::chrono::hours(1));
  EXPECT_EQ(read.overhead, mebibytes(1024));
  EXPECT_THAT(read.secrets, testing::ElementsAre(key, folder / "rateio.yaml"));
  expect_refused({{"sandbox: {hang_limit: 1ms}", "1: sandbox.hang_limit: must be at least 100ms"}},
                 kModel);
}

TEST_F(Load, LetsAModelThatCannotBeServedFailAlone) {
  const Config config = loaded(R"(models:
  a: {path: missing.onnx}
  b: {path: hf://o/r/chat.gguf, pad: {inputs: {x: 0}}}
  c: {path: m.onnx, slo: {first_token: 1s, next_token: 100ms}}
  d: {upstream: {protocol: openai, urls: [http://localhost:8000]}}
  e: {path: m.onnx})");
  EXPECT_THAT(config.models.at(0).problem, Optional(HasSubstr("missing.onnx does not exist")));
  EXPECT_THAT(config.models.at(1).problem, Optional(HasSubstr("never padded")));
  EXPECT_THAT(config.models.at(2).problem, Optional(HasSubstr("language models")));
  EXPECT_THAT(config.models.at(3).problem, std::nullopt);
  EXPECT_EQ(config.models.at(4).problem, std::nullopt);
}

TEST_F(Load, ReadsALanguageModel) {
  write("m.GGUF");
  write("chat.jinja", "\xEF\xBB\xBF{{ messages }}\r\nend");
  const Config config = loaded(R"(models:
  a:
    path: m.GGUF
    slo: {first_token: 1s, next_token: 100ms}
    context: 4096
    kv_cache: {size: 1GiB, type: Q8_0}
    threads: 2
    worker: false
    chat_template: chat.jinja
  b: {path: hf://o/r/b.gguf, slo: 2s, kv_cache: {tokens: 512}, chat_template: Granite-4.0,
      max_batch: 1000}
  c: {path: m.onnx})");
  const Language a = config.models.at(0).language.value_or(Language{});
  EXPECT_EQ(config.models[0].problem, std::nullopt);
  EXPECT_EQ(config.models[0].slo, 1s);
  EXPECT_EQ(a.next_token, 100ms);
  EXPECT_EQ(a.context, 4096);
  EXPECT_EQ(a.cache_size, mebibytes(1024));
  EXPECT_EQ(a.cache_type, Language::CacheType::kQ8);
  EXPECT_EQ(a.threads, 2);
  EXPECT_EQ(a.worker, false);
  EXPECT_EQ(a.template_source, "{{ messages }}\nend");

  const Language b = config.models.at(1).language.value_or(Language{});
  EXPECT_EQ(config.models[1].slo, 2s);
  EXPECT_EQ(config.models[1].max_batch, 256);
  EXPECT_THAT(config.warnings, ElementsAre(HasSubstr("at most 256 sequences")));
  EXPECT_EQ(b.cache_tokens, 512);
  EXPECT_EQ(b.template_name, "granite-4.0");
  EXPECT_FALSE(config.models.at(2).language);
}

TEST_F(Load, RefusesLanguageSettingsThatMakeNoSense) {
  const auto chat = [](std::string_view keys) {
    return fmt::format("models: {{m: {{path: hf://o/r/m.gguf, {}}}}}", keys);
  };
  expect_refused({
      {"models: {m: {path: m.onnx, context: 64}}", "1: models.m.context: is only for a language"},
      {chat("context: 8k"), "1: models.m.context: must be a whole number"},
      {chat("kv_cache: 1GiB"), "1: models.m.kv_cache: must be a section"},
      {chat("kv_cache: {size: 1GiB, tokens: 512}"), "1: models.m.kv_cache.tokens: a cache has"},
      {chat("context: 600, kv_cache: {tokens: 512}"), "1: models.m.kv_cache.tokens: 512 tokens"},
      {chat("kv_cache: {type: q8}"), R"(1: models.m.kv_cache.type: "q8" is not one of)"},
      {chat("chat_template: '{{ x }}'"), "1: models.m.chat_template: takes a name or a path"},
  });
  write("empty.jinja", " ");
  write("latin.jinja", "{{ '\xE9' }}");
  write("huge.jinja", std::string(300'000, '{'));
  write("tokenizer_config.json", R"({"chat_template": "{{ messages }}"})");
  for (const auto& [file, why] : std::vector<Case>{{"missing.j2", "cannot be read"},
                                                   {"empty.jinja", "holds no Jinja"},
                                                   {"latin.jinja", "is not UTF-8"},
                                                   {"huge.jinja", "limit of 256 KiB"},
                                                   {"tokenizer_config.json", "is JSON"}}) {
    EXPECT_THAT(loaded(chat("chat_template: " + file)).models.at(0).problem,
                Optional(HasSubstr(why)));
  }
}

TEST_F(Load, TakesAnyTokenRateAsTheNearestWholeOneAndSaysSo) {
  for (const auto& [text, rate, warnings] : std::vector<std::tuple<std::string, uint64_t, size_t>>{
           {"60_000", 60'000, 0}, {"0", 1, 1}, {"60.000", 60, 1}, {"1e30", 1'000'000'000, 1}}) {
    const Config config = loaded(
        "tenants: {a: {anonymous: true, quota: {tokens_per_minute: " + text + "}}}" + kModel);
    EXPECT_EQ(config.tenants.at(0).quota.tokens_per_minute, rate);
    EXPECT_EQ(config.warnings.size(), warnings) << text;
  }
}

TEST_F(Load, PrefersFlagsToTheFile) {
  const Config config = loaded(std::string("listen: {http: 8001, grpc: localhost:5}") + kModel,
                               {.http = {.host = "[::1]"}, .grpc = {.port = 0}});
  EXPECT_EQ(net::to_string(config.listen.http), "[::1]:8001");
  EXPECT_EQ(net::to_string(config.listen.grpc), "localhost:0");
  EXPECT_THAT(refusal(kModel, {.metrics = {.port = 8000}}), HasSubstr("--metrics-port: http and"));
  EXPECT_THAT(refusal(kModel, {.http = {.host = "localhost:80"}}), HasSubstr("--http-address"));
}

TEST_F(Load, NamesABareModelAfterItsStem) {
  set_variable("RATEIO_CACHE", folder);
  const std::string path = write("epoch=3 (1).v2.onnx");
  const Result<Config> config = load({.models = {path, "a=" + path, "hf://o/r/onnx/model.onnx"}});
  ASSERT_TRUE(config) << config.error().message;
  EXPECT_EQ(config->models.at(0).name, "a");
  EXPECT_EQ(config->models.at(1).name, "epoch=3 (1).v2");
  EXPECT_EQ(config->models.at(2).name, "model");
  EXPECT_EQ(config->hub_cache, folder / "hub");

  const auto why = [](std::vector<std::string> models) {
    return load({.models = std::move(models)}).error_or(Error{}).message;
  };
  EXPECT_THAT(why({"a/model.onnx", "b/model.onnx"}), HasSubstr("NAME=PATH"));
  EXPECT_THAT(why({"rateio.yaml"}), HasSubstr("--config"));
  EXPECT_THAT(why({}), HasSubstr("no models"));
}

TEST_F(Load, AddsSettingsToEveryVersionOfARepositoryNamesake) {
  write("repo/embed/1/model.onnx");
  write("repo/embed/2/model.onnx");
  write("repo/embed/config.pbtxt", "version_policy { all {} }");
  const Config config =
      loaded("repository: repo\nmodels: {embed: {slo: 5ms}}", {.repositories = {folder / "repo/"}});
  ASSERT_EQ(config.models.size(), 2);
  for (const Model& model : config.models) EXPECT_EQ(model.slo, 5ms);
  EXPECT_THAT(refusal("repository: repo\nmodels: {embd: {slo: 5ms}}"),
              HasSubstr(R"(did you mean "embed"?)"));
  EXPECT_THAT(refusal("repository: repo\nmodels: {embed: {path: m.onnx}}"),
              HasSubstr("has the same name"));
  EXPECT_THAT(refusal("repository: nowhere"), HasSubstr("rateio.yaml:1: repository: "));
}

}  // namespace
}  // namespace rateio::config::load_test
