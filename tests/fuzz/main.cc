// The entry points that libFuzzer calls. It passes over flags with two dashes:
//
//   fuzz --list
//   fuzz --folder=FOLDER --replay=CORPUS
//   fuzz --folder=FOLDER --target=NAME [libFuzzer's flags, and inputs in FOLDER]
#include <fmt/format.h>

#include <fstream>
#include <map>
#include <sstream>

#include "fence.h"
#include "target.h"
#include "wire/proto_codec.h"

namespace rateio::fuzz {
namespace {

namespace fs = std::filesystem;

Target chosen;

fs::path& scratch_place() {
  static fs::path place;
  return place;
}

std::vector<Target> all_targets() {
  std::vector<Target> all;
  for (const auto more : {net_targets, tensor_targets, language_targets, config_targets,
                          stored_targets, plan_targets, kube_targets}) {
    std::ranges::copy(more(), std::back_inserter(all));
  }
  return all;
}

Result<> enter(const fs::path& folder) {
  // So that ".." in a config is not yet the growing corpus.
  scratch_place() = fs::absolute(folder) / "scratch/files";
  fs::remove_all(scratch().parent_path());
  fs::create_directories(scratch());
  wire::silence_protobuf();
  return fence_in(fs::absolute(folder));
}

// By file. Each is a block of its own, so that ASan sees a read past its end.
using Inputs = std::map<fs::path, std::vector<char>>;

// A seed is a good input, so that a corpus cannot fall behind its format unnoticed.
Result<> replay(const Target& target, const Inputs& inputs) {
  const auto is_seed = [](const fs::path& file) {
    return !file.stem().native().starts_with("bug-");
  };
  if (std::ranges::none_of(inputs | std::views::keys, is_seed)) {
    return fail(Code::kInvalid, "target {} has no seed in its corpus", target.name);
  }
  for (const auto& [file, bytes] : inputs) {
    fmt::println(stderr, "{}/{}", target.name, file.filename().native());
    const Result<> result = target.run({bytes.data(), bytes.size()});
    if (passes(result) || !is_seed(file)) continue;
    return fail(Code::kInvalid, "{} is refused: {}", file.native(), result.error().message);
  }
  return {};
}

Result<> replay_all(const fs::path& corpus, const fs::path& folder) {
  std::map<std::string, Inputs, std::less<>> corpora;
  for (const fs::path& own : fs::directory_iterator(corpus)) {
    Inputs& inputs = corpora[own.filename()];
    for (const fs::path& file : fs::directory_iterator(own)) {
      std::ifstream stream(file, std::ios::binary);
      inputs[file].resize(fs::file_size(file));
      stream.read(inputs[file].data(), std::ssize(inputs[file]));
    }
  }
  // These inputs are our own, so an old kernel will do.
  std::ignore = enter(folder);
  Result<> all;
  for (const Target& target : all_targets()) {
    const std::string name(target.name);
    if (const Result<> own = replay(target, corpora[name]); !own) {
      all =
          fail(Code::kInvalid, "{}{}", all ? "" : all.error().message + "\n", own.error().message);
    }
    corpora.erase(name);
  }
  if (corpora.empty()) return all;
  return fail(Code::kInvalid, "corpus {} has no target", corpora.begin()->first);
}

// True if libFuzzer is to go on.
Result<bool> start(std::span<char*> arguments) {
  std::map<std::string_view, std::string_view> flags;
  for (const std::string_view flag : arguments) {
    flags[flag.substr(0, flag.find('='))] = flag.substr(flag.find('=') + 1);
  }
  if (flags.contains("--list")) {
    for (const Target& target : all_targets()) fmt::println("{}", target.name);
    return false;
  }
  if (!flags.contains("--folder")) return fail(Code::kInvalid, "run this as ./run fuzz");
  if (flags.contains("--replay")) {
    RATEIO_TRY(replay_all(flags["--replay"], flags["--folder"]));
    return false;
  }
  const std::vector<Target> targets = all_targets();
  const auto found = std::ranges::find(targets, flags["--target"], &Target::name);
  if (found == targets.end()) return fail(Code::kInvalid, "--target must be one of --list");
  chosen = *found;
  RATEIO_TRY(enter(flags["--folder"]));
  return true;
}

}  // namespace

const fs::path& scratch() { return scratch_place(); }

}  // namespace rateio::fuzz

// NOLINTBEGIN(*-naming, readability-non-const-parameter): libFuzzer's
extern "C" int LLVMFuzzerInitialize(int* count, char*** arguments) {
  const rateio::Result<bool> goes_on = rateio::fuzz::start(std::span(*arguments, *count));
  if (goes_on == true) return 0;
  if (!goes_on) fmt::println(stderr, "error: {}", goes_on.error().message);
  std::exit(goes_on ? 0 : 2);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  rateio::fuzz::passes(rateio::fuzz::chosen.run({reinterpret_cast<const char*>(data), size}));
  return 0;
}
// NOLINTEND(*-naming, readability-non-const-parameter)
