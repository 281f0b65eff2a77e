#include "plan/advise/sources/files.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/text.h"
#include "plan/advise/sources/file_names.h"
#include "plan/advise/sources/log.h"
#include "plan/advise/sources/saved_queries.h"
#include "plan/advise/sources/scrapes.h"

namespace rateio::plan::advise::sources {
namespace {

namespace fs = std::filesystem;

struct File {
  fs::path path;
  bool is_named = true;
};

Result<> list_folder(const fs::path& folder, std::vector<File>& files) {
  const size_t before = files.size();
  std::error_code error;
  for (fs::recursive_directory_iterator entry(folder, error), end; entry != end;
       entry.increment(error)) {
    std::error_code ignored;
    if (entry->path().filename().string().starts_with('.')) {
      entry.disable_recursion_pending();
    } else if (entry->is_regular_file(ignored)) {
      files.push_back({entry->path(), false});
    }
    if (files.size() > kMostFiles) {
      return fail(Code::kInvalid, "there are more than the limit of {} files", kMostFiles);
    }
  }
  if (error || files.size() == before) {
    return fail(Code::kInvalid, "{}: {}", printable(folder.string()),
                error ? "cannot be read: " + error.message() : "is an empty folder");
  }
  // So that "scrape-2" comes before "scrape-10".
  std::sort(
      files.begin() + static_cast<ptrdiff_t>(before), files.end(),
      [](const File& a, const File& b) { return strverscmp(a.path.c_str(), b.path.c_str()) < 0; });
  return {};
}

// What a file is, if it is one of those that people take for a log.
std::optional<std::string_view> mistaken_kind(std::string_view head) {
  constexpr auto kKinds = std::to_array<std::pair<std::string_view, std::string_view>>({
      {"used_gpu_memory", "a list of processes, from nvidia-smi --query-compute-apps"},
      {"process_name", "a list of processes, from nvidia-smi --query-compute-apps"},
      {"(UUID: GPU-", "a list of cards, from nvidia-smi -L"},
      {"CPU Affinity", "a table of links, from nvidia-smi topo"},
      {"NVSMI LOG", "a report of nvidia-smi -q"},
      {"| NVIDIA-SMI", "the table that nvidia-smi prints with no flags"},
      {"# gpu ", "from nvidia-smi dmon or pmon"},
  });
  if (head.starts_with("PK\x03\x04") || head.starts_with("\xD0\xCF\x11\xE0")) {
    return "a workbook or an archive, to be saved as CSV or unpacked";
  }
  if (head.starts_with('<')) return "a web page or XML";
  for (const auto& [sign, kind] : kKinds) {
    if (head.contains(sign) && !head.contains("utilization.gpu")) return kind;
  }
  return std::nullopt;
}

bool is_scrape(std::string_view head) {
  return head.contains("# TYPE ") || head.contains("# HELP ") ||
         (head.contains("=\"") && head.contains("\"} ")) || head.contains("\",} ") ||
         head.contains("DCGM_FI_DEV_GPU_UTIL{");
}

Result<> read_file(Recorder& recorder, ScrapeReader& scrapes, const fs::path& path,
                   const std::string& node) {
  Input input = RATEIO_TRY(Input::open(path.string()));
  const auto other = [&](std::string_view why) {
    return fail(Code::kUnsupported, "{}: {}", input.name(), why);
  };
  const std::string_view head = trim(input.window().substr(0, size_t{1} << 14));
  if (trim(input.window()).empty()) return other("is empty");
  // "[N/A], 0 %" is a log.
  const std::string_view inside =
      trim(head.substr(std::min(head.find_first_not_of('['), head.size())));
  size_t known = 0;
  if (inside.starts_with('{') || head == "[]") {
    known = RATEIO_TRY(read_saved_queries(recorder, input, metric_in_name(path)));
  } else if (head.contains(R"("resultType")")) {
    return fail(Code::kInvalid, "{}: has other text before its JSON; remove that", input.name());
  } else if (is_scrape(head)) {
    known = RATEIO_TRY(scrapes.read(input, time_in_name(path)));
  } else if (const auto kind = mistaken_kind(head)) {
    return other("is " + std::string(*kind) + ", and not a log of nvidia-smi --query-gpu");
  } else {
    return head.contains('\0') ? other("is not a text file") : read_log(recorder, input, node);
  }
  if (known > 0) return {};
  return other(
      "has no series of DCGM_FI_DEV_GPU_UTIL, DCGM_FI_DEV_FB_USED, rateio_pod_gpu_* or another "
      "metric that advice is made from");
}

}  // namespace

Result<> read_files(Recorder& recorder, std::span<const std::string> paths) {
  std::vector<File> files;
  for (const std::string& path : paths) {
    std::error_code ignored;
    if (fs::is_directory(path, ignored)) {
      RATEIO_TRY(list_folder(path, files));
    } else {
      files.push_back({path});
    }
  }
  // Logs of one name in several folders are of several hosts.
  std::map<std::string, std::set<std::string>> folders;
  for (const File& file : files) {
    folders[without_date(file.path)].insert(without_date(file.path.parent_path()));
  }
  ScrapeReader scrapes(recorder);
  std::optional<Error> skipped;
  size_t read = 0;
  for (const File& file : files) {
    std::string node = without_date(file.path);
    if (folders[node].size() > 1) {
      node.insert(0, without_date(file.path.parent_path()) + (node.empty() ? "" : "-"));
    }
    if (node.empty() || node == "-") node = "host";
    const Result<> done = read_file(recorder, scrapes, file.path, node);
    if (done) {
      ++read;
    } else if (done.error().code == Code::kUnsupported && !file.is_named) {
      recorder.warn("Skipped " + done.error().message);
      if (!skipped) skipped = done.error();
    } else {
      return fail(Code::kInvalid, "{}", done.error().message);
    }
    RATEIO_TRY(recorder.status());
  }
  if (read == 0 && skipped) return fail(Code::kInvalid, "{}", skipped->message);
  return {};
}

}  // namespace rateio::plan::advise::sources
