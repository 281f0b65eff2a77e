// Models' files, what workers say, and the formats that Rateio stores.
#include "backend/llama/placement.h"
#include "backend/onnx/outline.h"
#include "base/sha256.h"
#include "base/text.h"
#include "compare/drift.h"
#include "compare/recording.h"
#include "config/encoder.h"
#include "engine/cache/record.h"
#include "engine/python/messages.h"
#include "engine/rollout_file.h"
#include "engine/sandbox/vetting.h"
#include "target.h"

namespace rateio::fuzz {
namespace {

// The start of a file of 1 TiB, or all of one.
Result<> gguf_header(std::string_view input) {
  namespace llama = backend::llama;
  if (const auto whole = llama::parse_header(input, Bytes{input.size()}); passes(whole)) {
    RATEIO_CHECK(whole->has_value());
  }
  const auto header = RATEIO_TRY(llama::parse_header(input, mebibytes(1 << 20)));
  if (!header) return fail(Code::kInvalid, "it goes on");
  const llama::Outline outline = RATEIO_TRY(llama::read_outline(
      *header, "m-00001-of-00002.gguf", [&](const std::string&) { return *header; }));
  const std::array<llama::Site, 3> sites{{{DeviceId{0}, false, mebibytes(8192)},
                                          {DeviceId{1}, true, mebibytes(512)},
                                          {DeviceId{2}, true, mebibytes(24'000)}}};
  const std::span<const llama::Site> all = sites;
  for (const auto own : {all.first(1), all.subspan(1, 1), all.last(2)}) {
    const language::Traits traits = RATEIO_TRY(llama::lay_out(outline, {}, {}, own)).traits;
    RATEIO_CHECK(traits.context > 0 && traits.context <= traits.cells && traits.chunk > 0);
  }
  return {};
}

Result<> onnx_outline(std::string_view input) {
  namespace onnx = backend::onnx;
  const std::filesystem::path file = write("model.onnx", input);
  const onnx::Outline outline = RATEIO_TRY(onnx::read_outline(file));
  onnx::why_operators_couple_rows(outline);
  if (outline.movable == Bytes{}) return {};
  const onnx::Outline moved =
      sure(onnx::read_outline(RATEIO_TRY(onnx::move_weights_out(file, scratch(), {}))));
  RATEIO_CHECK(moved.nodes == outline.nodes && moved.operators == outline.operators);
  return {};
}

void check_outputs(const engine::RunReport& report) {
  if (!report.outputs) return;
  for (const backend::Tensors& member : *report.outputs)
    std::ranges::for_each(member, check_tensor);
}

Result<> vet(engine::LoadReport& report) {
  engine::LoadOrder order;
  order.settings.padding = config::Padding{.inputs = {{"x", {1}, "0"}}};
  if (report.served && report.served->language) order.layout = {.parts = {{}, {DeviceId{1}}}};
  if (report.served && report.served->recipe) order.settings.is_part = true;
  order.settings.encoder = std::make_shared<const config::Encoder>();
  RATEIO_TRY(engine::sandbox::vet(report, order, mebibytes(1024)));
  RATEIO_CHECK(report.footprint.weights <= mebibytes(1024));
  if (report.served) RATEIO_CHECK(report.served->max_batch > 0);
  return {};
}

Result<> vet(engine::RunReport& report) {
  if (report.progress.empty() && report.opened.prompts.empty()) {
    const TensorSpec output{"y", DataType::kFp32, {kDynamic}};
    RATEIO_TRY(engine::sandbox::vet(report, {&output, 1}, 1));
    check_outputs(report);
    return {};
  }
  engine::sandbox::Due due{{.context = 64, .cells = 64, .chunk = 8}, report.opened.prompts.size()};
  due.feeds.assign(report.progress.size(), {.tokens = 8, .length = 8, .tokens_left = 8});
  RATEIO_TRY(engine::sandbox::vet(report, due));
  for (const auto& progress : report.progress) RATEIO_CHECK(is_utf8(progress.piece.text));
  return {};
}

// A message from a sandbox, and its tensors.
Result<> sandbox_report(std::string_view input) {
  namespace sandbox = engine::sandbox;
  const auto [head, tensors] = parts<2>(input);
  sandbox::FromWorker message;
  RATEIO_TRY(sandbox::decode(head, Buffer::copy_of(tensors), message));
  RATEIO_CHECK(sandbox::encode(message).head.size() == head.size());
  auto* report = std::get_if<engine::Report>(&message);
  if (auto* load = std::get_if<engine::LoadReport>(report)) return vet(*load);
  if (auto* run = std::get_if<engine::RunReport>(report)) return vet(*run);
  return {};
}

// An interpreter's greeting, its answer to a run of two requests, and that one's tensors.
Result<> python_reply(std::string_view input) {
  const auto [greeting, answer, tensors] = parts<3>(input);
  const engine::ServedModel served =
      RATEIO_TRY(engine::python::read_greeting(greeting, {.name = "m"}, "python"));
  const engine::RunOrder order{.inputs = {nullptr, nullptr}};
  const config::Reshapes reshapes{.outputs = {{"z", {kDynamic, 1}, {kDynamic}}}};
  engine::RunReport report;
  RATEIO_TRY(engine::python::read_answer(answer, Buffer::copy_of(tensors), order,
                                         served.signature.outputs, reshapes, report));
  for (backend::Tensors& member : RATEIO_TRY(report.outputs)) {
    // An output that was left out has no shape and no data.
    std::erase_if(member, [](const Tensor& own) { return own.shape.empty() && own.data.empty(); });
    std::ranges::for_each(member, check_tensor);
  }
  return {};
}

// Without its digest, which no mutation would get right.
Result<> recording(std::string_view input) {
  const Sha256 digest = sha256(input);
  const auto file = write("a.rec", std::string(input).append(digest.begin(), digest.end()));
  const compare::Recording read = RATEIO_TRY(compare::read_recording(file));
  for (const compare::Tensors& answer : read.answers) {
    std::ranges::for_each(answer, check_tensor);
    if (read.workload.kind == compare::Kind::kLanguage) {
      compare::TokenTally tally;
      tally.add(answer, answer);
      tally.drift();
      continue;
    }
    for (const auto& [a, b] : std::views::zip(read.answers.front(), answer)) {
      compare::OutputTally tally(a.name, true);
      tally.add(a, b);
      tally.drift();
    }
  }
  sure(compare::write_recording(read, file));
  RATEIO_CHECK(sure(compare::read_recording(file)).answers.size() == read.answers.size());
  return {};
}

Result<> rollouts(std::string_view input) {
  write("rollouts.json", input);
  const engine::RolloutRecords records = RATEIO_TRY(engine::read_rollouts(scratch()));
  sure(engine::write_rollouts(scratch(), records));
  RATEIO_CHECK(sure(engine::read_rollouts(scratch())) == records);
  return {};
}

// A note in the graph cache, which a sandbox can write.
Result<> cache_record(std::string_view input) {
  const engine::GraphCache cache({scratch() / "graphs"});
  const std::string key(64, 'a');
  cache.write(engine::GraphCache::Note::kRecord, key, input);
  const std::optional<engine::Record> record = engine::read_record(cache, key);
  if (!record) return fail(Code::kInvalid, "it is no record");
  engine::write_record(cache, key, *record);
  RATEIO_CHECK(engine::read_record(cache, key)->footprint.weights == record->footprint.weights);
  return {};
}

}  // namespace

std::vector<Target> stored_targets() {
  return {{"gguf_header", gguf_header},       {"onnx_outline", onnx_outline},
          {"sandbox_report", sandbox_report}, {"python_reply", python_reply},
          {"recording", recording},           {"rollouts", rollouts},
          {"cache_record", cache_record}};
}

}  // namespace rateio::fuzz
