#include "compare/comparison.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"
#include "compare/recording.h"
#include "compare/subject.h"

namespace rateio::compare {
namespace {

// Unless told how many, timing ends after the usual runs, or after the fewest once it has taken so
// long.
constexpr uint32_t kUsualRuns = 200;
constexpr uint32_t kUsualLanguageRuns = 20;
constexpr uint32_t kFewestRuns = 5;
constexpr Duration kUsualTime = std::chrono::seconds(10);
constexpr Duration kProgressEvery = std::chrono::seconds(5);

// A recording, or else a model.
struct Side {
  char letter = 'A';
  std::optional<Recording> recording;
  std::optional<config::Config> config;
  std::unique_ptr<Subject> subject;

  Kind kind() const { return subject ? subject->kind() : recording->workload.kind; }
  Result<Profile> profile(const Workload& workload) const {
    if (subject) return subject->profile(workload);
    return recording->profile;
  }
};

Result<Side> find_side(const std::string& name, char letter) {
  if (is_recording(name)) return Side{letter, RATEIO_TRY(read_recording(name))};
  return Side{.letter = letter, .config = RATEIO_TRY(find_model(name))};
}

const Tensor* find(const Tensors& answer, std::string_view name) {
  const auto found = std::ranges::find(answer, name, &Tensor::name);
  return found == answer.end() ? nullptr : &*found;
}

Result<DataType> type_of(const Tensors& answer, std::string_view name, char side) {
  if (const Tensor* output = find(answer, name)) return output->type;
  std::string names;
  for (const Tensor& output : answer) names += (names.empty() ? "" : ", ") + quote(output.name);
  return fail(Code::kInvalid,
              "{} has no output {}; it has {}. Name those that both have with --output", side,
              quote(name), names);
}

// The names of the outputs to compare, from the first two answers.
Result<std::vector<std::string>> match_outputs(const Plan& plan, const Tensors& a,
                                               const Tensors& b) {
  std::vector<std::string> names;
  const auto add = [&](const std::string& name) {
    if (!std::ranges::contains(names, name)) names.push_back(name);
  };
  for (const std::string& name : plan.outputs) add(name);
  for (const Tensors* answer : {&a, &b}) {
    for (const Tensor& output : *answer) {
      if (plan.outputs.empty()) add(output.name);
    }
  }
  for (const std::string& name : plan.classes) add(name);
  if (names.empty()) return fail(Code::kInvalid, "they have no output to compare");
  for (const std::string& name : names) {
    const DataType of_a = RATEIO_TRY(type_of(a, name, 'A'));
    const DataType of_b = RATEIO_TRY(type_of(b, name, 'B'));
    if (of_a != of_b && !(is_float(of_a) && is_float(of_b))) {
      return fail(Code::kInvalid, "output {} is {} in A and {} in B; name the others with --output",
                  quote(name), to_string(of_a), to_string(of_b));
    }
  }
  return names;
}

// A model's outputs are blocks of the device's allocator, which later runs should reuse.
Tensors copy_of(Tensors answer) {
  for (Tensor& output : answer) output.data = Buffer::copy_of(output.data.view());
  return answer;
}

class Session {
 public:
  explicit Session(const Plan& plan) : plan_(plan) {}

  Result<Comparison> run() {
    RATEIO_TRY(find_sides());
    RATEIO_TRY(load_models());
    RATEIO_TRY(choose_workload());
    RATEIO_TRY(check_requests());
    RATEIO_TRY(measure_drift());
    RATEIO_TRY(measure_time());
    for (const Side& side : sides_) {
      result_.sides.push_back({RATEIO_TRY(side.profile(workload())), !side.subject});
    }
    if (plan_.save) {
      RATEIO_TRY(write_recording({workload(), result_.sides.back().profile, std::move(kept_)},
                                 *plan_.save));
      log::info("recorded {} in {}", sides_.back().letter, printable(plan_.save->string()));
    }
    return std::move(result_);
  }

 private:
  const Workload& workload() const { return result_.workload; }

  // Null if neither is one.
  const Recording* recording() const {
    const auto found = std::ranges::find_if(sides_, [](const Side& side) { return !side.config; });
    return found == sides_.end() ? nullptr : &*found->recording;
  }

  Result<> find_sides() {
    for (const std::string& name : plan_.sides) {
      sides_.push_back(RATEIO_TRY(find_side(name, sides_.empty() ? 'A' : 'B')));
    }
    if (recording() != nullptr && !plan_.inputs.given.empty()) {
      return fail(Code::kInvalid, "{} does not go with a recording, which brings its own inputs",
                  plan_.inputs.given.front());
    }
    if (!plan_.save) return {};
    if (sides_.back().recording) {
      return fail(Code::kInvalid, "--save records {}, which is a recording already",
                  sides_.back().letter);
    }
    return check_place(*plan_.save);
  }

  Result<> load_models() {
    Subject::Settings settings{plan_.context, plan_.threads, plan_.embeds};
    if (const Recording* recorded = recording()) {
      if (recorded->workload.context > 0) settings.context = recorded->workload.context;
      settings.threads = plan_.threads.value_or(std::max(1U, recorded->profile.threads));
      settings.embeds = recorded->workload.kind == Kind::kEmbeddings;
    }
    for (Side& side : sides_) {
      if (!side.config) continue;
      if (!site_) site_ = RATEIO_TRY(Site::open(side.config->graph_cache));
      side.subject = RATEIO_TRY(Subject::load(*side.config, settings, *site_));
    }
    if (sides_.front().kind() == sides_.back().kind()) return {};
    return fail(Code::kInvalid, "A is {} and B is {}, so their answers cannot be compared",
                describe(sides_.front().kind()), describe(sides_.back().kind()));
  }

  Result<> choose_workload() {
    const Side& a = sides_.front();
    const Side& b = sides_.back();
    if (a.recording && b.recording &&
        !same_requests(a.recording->workload, b.recording->workload)) {
      return fail(Code::kInvalid,
                  "the two recordings have different inputs; make the second from the first, with "
                  "`rateio compare FIRST MODEL --save SECOND`");
    }
    if (recording() != nullptr) {
      result_.workload = recording()->workload;
    } else {
      const uint32_t context =
          a.kind() == Kind::kTensors ? 0 : std::min(a.subject->context(), b.subject->context());
      result_.workload = RATEIO_TRY(make_workload(plan_.inputs, *a.subject, context));
    }
    if (workload().kind != Kind::kLanguage) return {};
    if (!plan_.outputs.empty() || !plan_.classes.empty()) {
      return fail(Code::kInvalid, "--output and --classes are not for a language model");
    }
    const Profile of_a = RATEIO_TRY(a.profile(workload()));
    if (of_a.vocabulary == RATEIO_TRY(b.profile(workload())).vocabulary) return {};
    return fail(Code::kInvalid,
                "A and B have different vocabularies, so neither their tokens nor their "
                "perplexities can be compared");
  }

  Result<> check_requests() const {
    for (const Side& side : sides_) {
      for (size_t i = 0; side.subject && i < workload().requests.size(); ++i) {
        if (const Result<> checked = side.subject->check(workload().requests[i]); !checked) {
          return fail(Code::kInvalid, "{} cannot take request {} of {}: {}", side.letter, i + 1,
                      workload().origin, checked.error().message);
        }
      }
    }
    return {};
  }

  Result<Tensors> answer(const Side& side, size_t request) const {
    if (!side.subject) return side.recording->answers[request];
    Result<Tensors> given = side.subject->answer(workload().requests[request]);
    if (given) return given;
    // Inputs are at fault only if no model has answered them.
    const bool is_first = side.letter == 'A' && recording() == nullptr;
    return fail(is_first ? given.error().code : Code::kInternal,
                "{} failed on request {} of {}: {}", side.letter, request + 1, workload().origin,
                given.error().message);
  }

  Result<> keep(size_t request, const Tensors& answer) {
    kept_.push_back(workload().kind == Kind::kLanguage ? condense(answer) : copy_of(answer));
    for (const Tensor& tensor : workload().requests[request])
      kept_size_.count += tensor.data.size();
    for (const Tensor& tensor : kept_.back()) kept_size_.count += tensor.data.size();
    if (kept_size_ <= kLargestRecording) return {};
    return fail(Code::kTooLarge,
                "--save: the recording passes the limit of {} at request {}; use fewer inputs",
                to_string(kLargestRecording), request + 1);
  }

  void show_progress(std::string_view what, size_t done, size_t all) {
    if (done > 0 && now() < shown_ + kProgressEvery) return;
    shown_ = now();
    log::info("{} {} of {}", what, done + 1, all);
  }

  Result<> measure_drift() {
    TokenTally tokens;
    std::vector<std::pair<std::string, OutputTally>> outputs;
    const bool is_language = workload().kind == Kind::kLanguage;
    for (size_t i = 0; i < workload().requests.size(); ++i) {
      show_progress("answering request", i, workload().requests.size());
      const Tensors a = RATEIO_TRY(answer(sides_.front(), i));
      const Tensors b = sides_.size() == 1 ? a : RATEIO_TRY(answer(sides_.back(), i));
      if (plan_.save) RATEIO_TRY(keep(i, b));
      if (is_language) {
        tokens.add(a, b);
      } else if (i == 0) {
        for (const std::string& name : RATEIO_TRY(match_outputs(plan_, a, b))) {
          outputs.emplace_back(name, OutputTally(name, std::ranges::contains(plan_.classes, name)));
        }
      }
      for (auto& [name, tally] : outputs) tally.add(*find(a, name), *find(b, name));
    }
    if (is_language) result_.tokens = tokens.drift();
    for (const auto& [name, tally] : outputs) result_.outputs.push_back(tally.drift());
    return {};
  }

  Result<> measure_time() {
    std::vector<Subject*> order;
    for (const Side& side : sides_) {
      if (side.subject) order.push_back(side.subject.get());
    }
    std::optional<uint32_t> stated = plan_.runs;
    // As many as the recording had, and so of the same requests.
    if (!stated && recording() != nullptr) {
      stated = recording()->profile.request.value_or(Timing{}).runs;
    }
    const uint32_t runs =
        stated.value_or(workload().kind == Kind::kLanguage ? kUsualLanguageRuns : kUsualRuns);
    const Time began = now();
    for (uint32_t run = 0; run < runs && !order.empty(); ++run) {
      if (!stated && run >= kFewestRuns && now() > began + kUsualTime) break;
      show_progress("timing run", run, runs);
      // Strictly in turn, so that each finds the processor's caches as the other left them.
      for (Subject* subject : order) {
        if (const Result<> timed = subject->time(workload(), run); !timed) {
          return fail(Code::kInternal, "a timed run failed: {}", timed.error().message);
        }
      }
    }
    return {};
  }

  const Plan& plan_;
  // Outlives the sides.
  std::optional<Site> site_;
  std::vector<Side> sides_;
  Comparison result_;
  // The answers to be recorded.
  std::vector<Tensors> kept_;
  Bytes kept_size_;
  Time shown_;
};

}  // namespace

Result<Comparison> run_comparison(const Plan& plan) try {
  return Session(plan).run();
} catch (const std::bad_alloc&) {
  return fail(Code::kUnavailable, "the comparison ran out of memory; use fewer or smaller inputs");
}

}  // namespace rateio::compare
