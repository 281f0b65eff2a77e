#include "plan/serving/profile_file.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "config/cell.h"
#include "config/text_file.h"
#include "plan/csv_table.h"

namespace rateio::plan::serving {
namespace {

constexpr double kMebibyte = 1 << 20;
constexpr double kMostMebibytes = 1 << 30;
constexpr double kLongestRunSeconds = 3600;
constexpr double kHighestThroughput = 1e8;
constexpr uint32_t kMostLanes = 4096;

// A second heading is ParvaGPU's.
const std::vector<Column>& profile_columns() {
  static const std::vector<Column> columns{
      {"rateio_profile"},
      {"model"},
      {"mig_slices", false, {"mig_slices", "Mig instance"}},
      {"batch", true, {"batch", "Batch size"}},
      {"processes", false, {"processes", "Workload Number"}},
      {"throughput", true},
      {"latency_s", true, {"latency_s", "Latency"}},
      {"spread"},
      {"memory_mib"},
      {"weights_mib"},
      {"request_overhead_us"},
      {"run_overhead_us"},
      {"device_kind"},
      {"device"},
      {"lanes"},
      {"device_memory_mib"},
      {"inputs"},
      {"source"},
  };
  return columns;
}

auto key_of(const Measurement& row) { return std::tuple(row.slices, row.processes, row.batch); }

// "1,202.4", "1.202,4" and "1 202,4". A mark on its own is left to be the decimal one.
std::string without_groups(std::string_view number) {
  std::string text(number);
  const size_t point = text.find_last_of(".,");
  std::vector<std::string_view> marks{" ", "'", "\u00A0", "\u202F"};
  if (point != std::string::npos) marks.emplace_back(text[point] == '.' ? "," : ".");
  for (const std::string_view mark : marks) {
    for (size_t at = 0; (at = text.find(mark, at)) != std::string::npos;)
      text.erase(at, mark.size());
  }
  return text;
}

// An empty cell is zero.
Result<double> decimal_in(const CsvTable& table, std::string_view column, double most) {
  const std::string_view text = table.cell(column);
  if (text.empty()) return 0;
  const auto number = config::parse_decimal(without_groups(text), table.separator());
  if (number && *number >= 0 && *number <= most) return static_cast<double>(*number);
  return table.refuse(
      column, fmt::format("must be a plain number from 0 to {:.0f}, not {}", most, quote(text)));
}

Result<std::optional<Bytes>> size_in(const CsvTable& table, std::string_view column) {
  const uint32_t count = RATEIO_TRY(table.count(column, static_cast<uint32_t>(kMostMebibytes)));
  return count == 0 ? std::nullopt : std::optional(mebibytes(count));
}

Result<Duration> microseconds_in(const CsvTable& table, std::string_view column) {
  return std::chrono::microseconds(RATEIO_TRY(table.count(column, 60'000'000)));
}

// Without the mark that keeps a spreadsheet from running it.
std::string text_in(const CsvTable& table, std::string_view column) {
  std::string_view text = table.cell(column);
  if (text.starts_with('\'') && config::csv_text(text.substr(1)).starts_with("\"'")) {
    text.remove_prefix(1);
  }
  return printable(text);
}

// None where it was not measured.
Result<std::optional<Measurement>> measurement_in(const CsvTable& table) {
  const double throughput = RATEIO_TRY(decimal_in(table, "throughput", kHighestThroughput));
  const double latency = RATEIO_TRY(decimal_in(table, "latency_s", kLongestRunSeconds));
  if (throughput == 0 && latency == 0) return std::nullopt;
  const Measurement row{
      .slices = RATEIO_TRY(table.count("mig_slices", kMostSlices)),
      .batch = RATEIO_TRY(table.count("batch", kMostBatch)),
      .processes = std::max(1U, RATEIO_TRY(table.count("processes", kMostProcesses))),
      .throughput = throughput,
      .latency = Duration(std::llround(latency * 1e9)),
      .spread = RATEIO_TRY(decimal_in(table, "spread", 100)),
      .memory = RATEIO_TRY(size_in(table, "memory_mib"))};
  if (row.batch == 0) return table.refuse("batch", "must be at least 1");
  if (throughput == 0) return table.refuse("throughput", "is missing, but the row has a latency");
  // Each of the two implies the other, which shows up a wrong unit or a misread decimal mark.
  const double implied = row.batch / throughput;
  constexpr double kRounding = 0.001;
  if (implied > 1.5 * latency + kRounding || latency > 1.5 * implied + kRounding) {
    return table.refuse(fmt::format(
        "a batch of {} at a throughput of {} takes {:.3g} s, but its latency is {}; throughput is "
        "in requests a second for each process, and latency in seconds",
        row.batch, quote(table.cell("throughput")), implied, quote(table.cell("latency_s"))));
  }
  return row;
}

// With no rows.
Result<Profile> description_in(const CsvTable& table, const std::filesystem::path& file) {
  RATEIO_TRY(table.name("model"));
  const std::string kind = lower(table.cell("device_kind"));
  if (!kind.empty() && kind != "cpu" && kind != "cuda") {
    return table.refuse("device_kind", "must be cpu or cuda, not " + quote(kind));
  }
  Profile profile{.model = table.has("model") ? text_in(table, "model") : file.stem().string(),
                  .source = text_in(table, "source"),
                  .device = text_in(table, "device"),
                  .is_card = kind != "cpu",
                  .lanes = std::max(1U, RATEIO_TRY(table.count("lanes", kMostLanes))),
                  .device_memory = RATEIO_TRY(size_in(table, "device_memory_mib")),
                  .weights = RATEIO_TRY(size_in(table, "weights_mib")),
                  .overhead = {RATEIO_TRY(microseconds_in(table, "request_overhead_us")),
                               RATEIO_TRY(microseconds_in(table, "run_overhead_us"))},
                  .inputs = text_in(table, "inputs")};
  if (profile.model.empty()) return table.refuse("model", "is empty");
  return profile;
}

Result<> add_row(const CsvTable& table, Profile described, const Measurement& row,
                 Profiles& profiles) {
  auto profile = std::ranges::lower_bound(profiles.models, described.model, {}, &Profile::model);
  if (profile == profiles.models.end() || profile->model != described.model) {
    profile = profiles.models.insert(profile, described);
  }
  if (const auto reason = why_apart(*profile, described)) {
    return table.refuse(fmt::format("model {} {} as in its earlier rows; keep such profiles apart",
                                    quote(described.model), *reason));
  }
  // Separate runs differ a little in these, and the larger is the safer.
  profile->device_memory = std::max(profile->device_memory, described.device_memory);
  profile->weights = std::max(profile->weights, described.weights);
  profile->overhead = {std::max(profile->overhead.request, described.overhead.request),
                       std::max(profile->overhead.run, described.overhead.run)};
  if (profile->source.empty()) profile->source = std::move(described.source);
  if (profile->device.empty()) profile->device = std::move(described.device);
  if (profile->inputs.empty()) profile->inputs = std::move(described.inputs);

  const auto place = std::ranges::lower_bound(profile->rows, key_of(row), {}, key_of);
  if (place == profile->rows.end() || key_of(*place) != key_of(row)) {
    profile->rows.insert(place, row);
  } else if (place->throughput != row.throughput) {
    return table.refuse(
        fmt::format("model {} has an earlier row for the same MIG size, batch and "
                    "processes, with another throughput; remove one of them",
                    quote(profile->model)));
  }
  return {};
}

Result<std::vector<std::filesystem::path>> tables_in(const std::filesystem::path& folder) {
  std::vector<std::filesystem::path> files;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = lower(entry->path().filename().string());
    // Editors keep their locks and copies under such names.
    if (name.starts_with('.') || name.starts_with("~$")) continue;
    if (name.ends_with(".csv") || name.ends_with(".tsv")) files.push_back(entry->path());
    if (files.size() > kMostProfileFiles) {
      return fail(Code::kInvalid, "{}: has more than the limit of {} profiles",
                  printable(folder.string()), kMostProfileFiles);
    }
  }
  if (error) return fail(Code::kInvalid, "{}: {}", printable(folder.string()), error.message());
  std::ranges::sort(files);
  return files;
}

std::string mebibytes_of(std::optional<Bytes> size) {
  if (!size) return "";
  return fmt::format("{:.0f}", std::ceil(static_cast<double>(size->count) / kMebibyte));
}

}  // namespace

Result<> add_profiles(std::string_view text, const std::filesystem::path& file,
                      Profiles& profiles) {
  const std::string name = printable(file.string());
  CsvTable table = RATEIO_TRY(CsvTable::open(text, name, profile_columns()));
  bool has_rows = false;
  while (RATEIO_TRY(table.next())) {
    if (RATEIO_TRY(table.count("rateio_profile", UINT32_MAX)) > kProfileVersion) {
      return table.refuse("rateio_profile",
                          fmt::format("is a later version of the format than {}, which this Rateio "
                                      "reads; upgrade it, or profile the model again",
                                      kProfileVersion));
    }
    const std::optional<Measurement> row = RATEIO_TRY(measurement_in(table));
    if (!row) continue;
    RATEIO_TRY(add_row(table, RATEIO_TRY(description_in(table, file)), *row, profiles));
    has_rows = true;
  }
  if (!has_rows) return fail(Code::kInvalid, "{}: has no row that was measured", name);
  std::ranges::copy(table.warnings(), std::back_inserter(profiles.warnings));
  return {};
}

Result<Profiles> read_profiles(const std::filesystem::path& path) {
  std::error_code ignored;
  const bool is_folder = std::filesystem::is_directory(path, ignored);
  Profiles profiles;
  for (const auto& file : is_folder ? RATEIO_TRY(tables_in(path)) : std::vector{path}) {
    const std::string text = RATEIO_TRY(config::read_text_file(file, kLargestProfileFile));
    // The workloads are often kept beside the profiles.
    if (is_folder && !lower(text).contains("throughput")) {
      profiles.warnings.push_back(printable(file.string()) +
                                  ": is passed over, for it has no column of throughput");
      continue;
    }
    RATEIO_TRY(add_profiles(text, file, profiles));
  }
  for (const Profile& profile : profiles.models) {
    if (std::ranges::contains(profile.rows, 1U, &Measurement::batch)) continue;
    profiles.warnings.push_back(fmt::format(
        "model {} has no row for a batch of 1, so a lone request is taken to be as slow "
        "as its smallest batch; is its name spelt the same in every row?",
        quote(profile.model)));
  }
  if (!profiles.models.empty()) return profiles;
  return fail(Code::kInvalid, "{}: has no .csv file with a profile; `rateio profile` makes one",
              printable(path.string()));
}

std::optional<std::string> why_apart(const Profile& known, const Profile& added) {
  const auto differ = [](const std::string& a, const std::string& b) {
    return !a.empty() && !b.empty() && !equal_ignoring_case(a, b);
  };
  if (differ(known.device, added.device)) {
    return fmt::format("is on {}, not on {}", quote(added.device), quote(known.device));
  }
  if (known.is_card != added.is_card) {
    return added.is_card ? "is on a card, not on cores" : "is on cores, not on a card";
  }
  if (known.lanes != added.lanes) {
    return fmt::format("is on {} lanes, not on {}", added.lanes, known.lanes);
  }
  if (differ(known.inputs, added.inputs)) {
    return fmt::format("has the inputs {}, not {}", quote(added.inputs), quote(known.inputs));
  }
  return std::nullopt;
}

Profile updated(Profile known, const Profile& fresh) {
  const std::vector<uint32_t> sizes = fresh.sizes();
  std::erase_if(known.rows, [&](const Measurement& row) {
    return row.processes == 1 && std::ranges::contains(sizes, row.slices);
  });
  Profile profile = fresh;
  if (!profile.device_memory) profile.device_memory = known.device_memory;
  std::ranges::copy(known.rows, std::back_inserter(profile.rows));
  std::ranges::sort(profile.rows, {}, key_of);
  return profile;
}

// Every row says everything, so that sorting, filtering and joining files lose nothing.
std::string to_csv(const Profile& profile) {
  std::string csv;
  for (const Column& column : profile_columns()) csv.append(column.name).push_back(',');
  csv.back() = '\n';
  const auto text = [](const std::string& value) { return config::csv_text(printable(value)); };
  const auto microseconds = [](Duration time) { return std::llround(to_seconds(time) * 1e6); };
  for (const Measurement& row : profile.rows) {
    csv +=
        fmt::format("{},{},{},{},{},{:.7g},{:.6g},{:.4f},{},{},{},{},{},{},{},{},{},{}\n",
                    kProfileVersion, text(profile.model), row.slices, row.batch, row.processes,
                    row.throughput, to_seconds(row.latency), row.spread, mebibytes_of(row.memory),
                    mebibytes_of(profile.weights), microseconds(profile.overhead.request),
                    microseconds(profile.overhead.run), profile.is_card ? "cuda" : "cpu",
                    text(profile.device), profile.lanes, mebibytes_of(profile.device_memory),
                    text(profile.inputs), text(profile.source));
  }
  return csv;
}

}  // namespace rateio::plan::serving
