#include <fmt/format.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>

#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "config/setting.h"
#include "load/campaign.h"
#include "load/read_scenario.h"
#include "load/report.h"
#include "wire/proto_codec.h"

namespace rateio::cli {
namespace {

using namespace std::chrono_literals;

constexpr size_t kMostOtherServers = 7;

load::Interrupt interrupt;

// A second Ctrl-C ends the process as usual.
void catch_signals() {
  struct sigaction action{};
  action.sa_handler = [](int /*signal*/) { interrupt = true; };
  action.sa_flags = SA_RESETHAND | SA_RESTART;
  sigaction(SIGINT, &action, nullptr);
  sigaction(SIGTERM, &action, nullptr);
  std::ignore = std::signal(SIGPIPE, SIG_IGN);
}

void allow_many_sockets() {
  rlimit files{};
  if (getrlimit(RLIMIT_NOFILE, &files) != 0) return;
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
}

// One line that is redrawn on a terminal, and a line every few seconds in a log.
class ProgressLine {
 public:
  void show(const load::Progress& progress) {
    if (now() < next_) return;
    next_ = now() + interval();
    std::string stage = fmt::format("{:.0f} of {:.0f} s", to_seconds(progress.elapsed),
                                    to_seconds(progress.duration));
    if (progress.elapsed < 0s) stage = "warming up";
    if (progress.elapsed > progress.duration) stage = "waiting for the last answers";
    const std::string line = fmt::format("{}: {} on time, {} missed, {} in flight", stage,
                                         progress.on_time, progress.missed, progress.in_flight);
    write(terminal_ ? "\r" + line + "\x1B[K" : line + "\n");
  }

  // Before anything else is printed.
  void clear() {
    next_ = now() + interval();
    if (terminal_) write("\r\x1B[K");
  }

 private:
  static void write(const std::string& text) { std::ignore = std::fputs(text.c_str(), stderr); }
  Duration interval() const { return terminal_ ? 250ms : 5000ms; }

  bool terminal_ = isatty(STDERR_FILENO) != 0;
  Time next_ = now() + interval();
};

Result<double> parse_precision(const std::string& text) {
  return config::read_flag_value(
      "--precision", text, [](const config::Setting& flag) { return flag.percent(0.001, 1); });
}

Result<load::Campaign> make_campaign(const LoadArguments& arguments) {
  load::Campaign campaign{RATEIO_TRY(load::read_scenario(arguments.scenario, arguments.flags))};
  if (arguments.compare.size() > kMostOtherServers) {
    return fail(Code::kInvalid, "--compare: the limit is {} servers", kMostOtherServers);
  }
  for (const std::string& text : arguments.compare) {
    const Result<net::Url> url = net::parse_url(text);
    if (!url) return fail(Code::kInvalid, "--compare: {}", url.error().message);
    campaign.other_servers.push_back(*url);
  }
  if (arguments.search) {
    campaign.search = {arguments.scale, RATEIO_TRY(parse_precision(arguments.precision))};
  }
  return campaign;
}

Result<load::Report> measure(const LoadArguments& arguments) {
  load::Campaign campaign = RATEIO_TRY(make_campaign(arguments));
  if (!arguments.html.empty()) RATEIO_TRY(check_writable("--html", arguments.html));
  ProgressLine line;
  campaign.on_progress = [&](const load::Progress& progress) { line.show(progress); };
  campaign.on_news = [&](std::string_view news) {
    line.clear();
    log::info("{}", news);
  };
  wire::silence_protobuf();
  allow_many_sockets();
  catch_signals();
  Result<load::Report> report = load::run_campaign(campaign, interrupt);
  line.clear();
  return report;
}

}  // namespace

int run_load(const LoadArguments& arguments, Format format) {
  const Result<load::Report> report = measure(arguments);
  if (!report) {
    log::error("{}", report.error().message);
    return report.error().code == Code::kInvalid ? kBadUsage : kFailed;
  }
  const std::string text =
      format == Format::kJson ? load::to_json(*report) : load::to_text(*report);
  const bool printed = print_report(text);
  if (format == Format::kJson) {
    for (const load::RunResult& run : report->runs) {
      for (const std::string& warning : run.generator.warnings) {
        log::warning("the generator was a bottleneck: {}", warning);
      }
    }
  }
  if (!arguments.html.empty()) {
    if (const Result<> written = write_file("--html", arguments.html, load::to_html(*report));
        !written) {
      log::error("{}", written.error().message);
      return kFailed;
    }
  }
  return printed && report->passed() ? kDone : kFailed;
}

}  // namespace rateio::cli
