#include "plan/advise/sources/log.h"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_map>

#include "base/text.h"
#include "config/cell.h"
#include "config/csv.h"
#include "plan/advise/sources/log_columns.h"
#include "plan/advise/sources/log_rows.h"
#include "plan/csv_table.h"

namespace rateio::plan::advise::sources {
namespace {

constexpr size_t kRowsToGuessFrom = 5000;
constexpr size_t kMostLinesInRow = 20;
constexpr std::string_view kHowToLog =
    "nvidia-smi --query-gpu=timestamp,uuid,name,utilization.gpu,memory.used,memory.total "
    "--format=csv -l 10";

char separator_of(std::string_view head) {
  std::string text(head.substr(0, size_t{1} << 16));
  std::erase(text, '\r');
  return config::CsvReader(text).separator();
}

bool has_digit(std::string_view text) {
  return text.find_first_of("0123456789") != std::string_view::npos;
}

class LogReader {
 public:
  LogReader(Recorder& recorder, Input& input, const std::string& node)
      : recorder_(recorder),
        input_(input),
        node_(node),
        separator_(separator_of(input.window())),
        rows_(recorder) {}

  Result<> read() {
    RATEIO_TRY(find_layout());
    while (next_row()) {
      if (const Result<> added = read_row(); !added) return refuse(added.error().message);
    }
    RATEIO_TRY(input_.status());
    if (cards_.empty() && !recorder_.terms.columns.empty() && !has_header_) {
      return refuse(fmt::format("no row fits --columns: {}", last_problem_));
    }
    recorder_.warn(RATEIO_TRY(rejects_.verdict(input_)));
    if (cards_.empty()) recorder_.warn(input_.name() + ": has a header and no rows");
    if (const Result<> finished = rows_.finish(); !finished)
      return refuse(finished.error().message);
    if (rows_.may_mix_cards()) {
      recorder_.warn(input_.name() +
                     ": is taken to be of one card, since it has no index or uuid, and no seconds "
                     "to tell polls apart; if it has more, give --cards-a-poll");
    }
    return {};
  }

 private:
  std::unexpected<Error> refuse(std::string_view why, Code code = Code::kInvalid) const {
    return fail(code, "{}: {}", input_.name(), why);
  }

  // False at the end.
  bool next_row() {
    while (input_.next_line(line_)) {
      if (line_.starts_with('#') && (layout_.columns > 0 || !line_.contains(separator_))) continue;
      for (size_t lines = 1; !split_cells(line_, separator_, cells_); ++lines) {
        joined_ = std::string(line_);
        if (lines == kMostLinesInRow || !input_.next_line(line_)) line_ = "\"";
        line_ = joined_.append(line_);
      }
      // A spreadsheet that expects semicolons keeps each line as one cell.
      const auto filled = [](std::string_view cell) { return !cell.empty(); };
      if (cells_[0].contains(',') && std::ranges::count_if(cells_, filled) == 1) {
        line_ = cells_[0];
        split_cells(line_, ',', cells_);
      }
      if (std::ranges::any_of(cells_, filled)) return true;
    }
    return false;
  }

  bool take_header() {
    const Layout layout = read_header(cells_);
    if (!layout.has_use()) return false;
    layout_ = layout;
    has_header_ = true;
    is_under_header_ = true;
    // Spreadsheets pad rows with empty cells.
    while (cells_[layout_.columns - 1].empty()) --layout_.columns;
    return true;
  }

  Result<> find_layout() {
    const std::vector<std::string>& given = recorder_.terms.columns;
    if (!given.empty()) {
      layout_ = read_header(std::vector<std::string_view>(given.begin(), given.end()));
      return {};
    }
    std::vector<std::vector<std::string>> data;
    for (size_t row = 0; row < (data.empty() ? kMostTitleRows : kRowsToGuessFrom) && next_row();
         ++row) {
      if (row < kMostTitleRows && take_header()) {
        if (data.size() > 2) {
          recorder_.warn(fmt::format("{}: left out the {} rows above its header, on line {}",
                                     input_.name(), data.size(), input_.line_number()));
        }
        return {};
      }
      const Layout named = read_header(cells_);
      if (data.empty() && (named.has(Field::kTime) || named.tells_cards_apart())) {
        lacks_use_ = true;
      } else if (cells_.size() > 1 && std::ranges::any_of(cells_, is_figure) &&
                 2 * static_cast<size_t>(std::ranges::count_if(cells_, has_digit)) >=
                     cells_.size()) {
        data.emplace_back(cells_.begin(), cells_.end());
      }
    }
    RATEIO_TRY(input_.status());
    if (data.empty() || lacks_use_) {
      return refuse(fmt::format("{}; make a log with `{}`",
                                lacks_use_ ? "has no column utilization.gpu or memory.used"
                                           : "is no log of nvidia-smi, scrape or result of a query",
                                kHowToLog),
                    Code::kUnsupported);
    }
    return refuse(fmt::format(
        "has no header; name its columns as they were given to --query-gpu, with - for any of no "
        "use. Check this guess: --columns={}",
        guess_columns(data)));
  }

  static bool is_figure(std::string_view text) {
    return has_digit(text) && (parse_percent(text) || parse_memory(text, ',', 1));
  }

  std::string_view cell(Field field) const {
    const std::optional<size_t>& place = layout_.places[static_cast<size_t>(field)];
    return place && *place < cells_.size() ? cells_[*place] : "";
  }

  std::string_view known(Field field) const {
    const std::string_view text = cell(field);
    return is_missing_cell(text) ? "" : text;
  }

  std::optional<uint32_t> small_count(Field field) const {
    const std::optional<int64_t> count = config::parse_count(cell(field), ';');
    return count && *count < 1024 ? std::optional<uint32_t>(*count) : std::nullopt;
  }

  // The first that the row has of what tells cards apart.
  std::string_view identity() const {
    for (const Field field : {Field::kUuid, Field::kIndex, Field::kBus, Field::kSerial}) {
      if (const std::string_view text = known(field); !text.empty()) return text;
    }
    return "";
  }

  Result<LogCard*> find_card() {
    const std::string_view own = identity();
    key_.assign(known(Field::kHost)).append("/").append(own);
    const auto [place, is_new] = cards_.try_emplace(key_);
    LogCard& found = place->second;
    if (!is_new) return &found;
    if (cards_.size() > kMostCards) {
      return fail(Code::kInvalid, "has more than the limit of {} cards", kMostCards);
    }
    Card& card = found.card;
    card.node = known(Field::kHost).empty() ? node_ : printable(known(Field::kHost));
    card.index = small_count(Field::kIndex);
    card.id = printable(known(Field::kUuid));
    if (card.id.empty()) {
      card.id = card.node + "/" + (card.index ? std::to_string(*card.index) : printable(own));
    }
    card.product = printable(known(Field::kProduct));
    card.is_mig = equal_ignoring_case(cell(Field::kMigMode), "enabled");
    found.is_one = !own.empty();
    if (small_count(Field::kCount) != 0U) found.count = small_count(Field::kCount);
    note_spelling();
    return &found;
  }

  void note_spelling() {
    // Only nvidia-smi itself puts a space after each comma.
    if (separator_ == ',' && line_.contains(", ") && !line_.contains('"') &&
        !cell(Field::kCompute).contains('.')) {
      is_as_written_ = true;
    }
    const std::string time = lower(cell(Field::kTime));
    if (time.find('.') < 3) rows_.hint(DateOrder::kDayFirst);
    if (time.contains('/') && time.ends_with('m')) rows_.hint(DateOrder::kMonthFirst);
  }

  // An error says what is wrong with the row.
  Result<LogRow> parse_row() {
    while (cells_.size() > layout_.columns && cells_.back().empty()) cells_.pop_back();
    if (cells_.size() != layout_.columns) {
      return fail(Code::kInvalid, "{} has {} cells, and there are {} columns", quote(line_),
                  cells_.size(), layout_.columns);
    }
    const auto wrong = [&](Field field, std::string_view what) {
      return fail(Code::kInvalid, "{} is not {}", quote(cell(field)), what);
    };
    LogRow row;
    if (layout_.has(Field::kTime)) {
      row.time = times_.read(cell(Field::kTime));
      if (!row.time) return wrong(Field::kTime, "a time such as 2026/01/31 14:00:00");
    }
    const std::optional<Percent> compute = parse_percent(cell(Field::kCompute));
    if (!compute) return wrong(Field::kCompute, "a utilization from 0 to 100%");
    row.compute = *compute;
    for (const auto& [field, mib] : {std::pair{Field::kUsed, &row.used},
                                     {Field::kFree, &row.free},
                                     {Field::kReserved, &row.reserved},
                                     {Field::kTotal, &row.total}}) {
      const auto size =
          parse_memory(cell(field), separator_, layout_.units[static_cast<size_t>(field)]);
      if (!size) return wrong(field, "an amount of memory");
      *mib = *size;
    }
    if (layout_.tells_cards_apart() && !layout_.has(Field::kSerial) && identity().empty()) {
      return fail(Code::kInvalid, "it names no card");
    }
    return row;
  }

  // A row of units under the header, or a total.
  bool take_remark() {
    if (config::looks_like_total({.cells = {std::string(cells_[0])}})) return true;
    if (!is_under_header_ || std::ranges::any_of(cells_, has_digit)) return false;
    for (size_t field = 0; field < kFields; ++field) {
      const std::string unit = config::column_key(cell(static_cast<Field>(field)));
      layout_.units[field] = parse_memory_unit(unit).value_or(layout_.units[field]);
    }
    return true;
  }

  Result<> read_row() {
    Result<LogRow> row = parse_row();
    if (!row || (!row->time && config::looks_like_total({.cells = {std::string(cells_[0])}}))) {
      if (take_header() || take_remark()) return {};
      last_problem_ = row.error().message;
      const bool is_title = !has_header_ && cards_.empty() &&
                            input_.line_number() <= kMostTitleRows &&
                            std::ranges::count_if(cells_, has_digit) < 2;
      if (!is_title) rejects_.reject(input_.line_number(), last_problem_);
      return {};
    }
    is_under_header_ = false;
    rejects_.accept();
    row->card = RATEIO_TRY(find_card());
    if (is_as_written_ && row->compute.number == 1) rows_.assume(Scale::kPercent);
    return rows_.add(*row);
  }

  Recorder& recorder_;
  Input& input_;
  const std::string& node_;
  char separator_;
  Layout layout_;
  bool has_header_ = false;
  bool is_under_header_ = false;
  bool lacks_use_ = false;
  bool is_as_written_ = false;
  std::string_view line_;
  // A row whose quoted cell goes on over several lines.
  std::string joined_;
  std::vector<std::string_view> cells_;
  TimeReader times_;
  std::string key_;
  std::unordered_map<std::string, LogCard> cards_;
  LogRows rows_;
  Rejects rejects_;
  std::string last_problem_ = "it is empty";
};

}  // namespace

Result<> read_log(Recorder& recorder, Input& input, const std::string& node) {
  return LogReader(recorder, input, node).read();
}

}  // namespace rateio::plan::advise::sources
