// Only this file pays for compiling CLI11.
#include <CLI/CLI.hpp>

#include "backend/llama/library.h"
#include "base/text.h"
#include "cli/about.h"
#include "cli/commands.h"
#include "cli/completion.h"
#include "cli/output.h"
#include "device/cpu/memory.h"

namespace rateio::cli {
namespace {

void add_listen_flags(CLI::App& command, const std::string& name, config::ListenFlags& flags,
                      uint16_t port) {
  command.add_option("--" + name + "-address", flags.host, "Default 127.0.0.1")
      ->type_name("HOST")
      ->group("Listening");
  command
      .add_option("--" + name + "-port", flags.port,
                  "Default " + std::to_string(port) + "; 0 picks a free one")
      ->check(CLI::Range(0, 65535).description(""))
      ->type_name("PORT")
      ->group("Listening");
}

void add_model_flags(CLI::App& command, config::Arguments& arguments) {
  command
      .add_option("MODEL", arguments.models,
                  "An ONNX or GGUF file, or hf://OWNER/REPO/FILE, with NAME= before it to name it")
      ->type_name("");
  command.add_option("-c,--config", arguments.file, "Tenants, models and devices, in YAML")
      ->type_name("FILE");
  command
      .add_option("--model-repository,--model-store", arguments.repositories,
                  "Models in Triton's layout; may be repeated")
      ->allow_extra_args(false)
      ->type_name("DIR");
  const config::Listen defaults;
  add_listen_flags(command, "http", arguments.http, defaults.http.port);
  add_listen_flags(command, "grpc", arguments.grpc, defaults.grpc.port);
  add_listen_flags(command, "metrics", arguments.metrics, defaults.metrics.port);
}

void add_serve_flags(CLI::App& command, ServeArguments& arguments) {
  command.add_flag("--watch", arguments.watch, "Reload when the config, a key or a model changes");
  command
      .add_option("--drain-delay", arguments.drain_delay,
                  "Go on serving this long after SIGTERM, while a load balancer catches up")
      ->type_name("TIME");
  command
      .add_option("--pool", arguments.pool, "The pool that this is a replica of, for the one bill")
      ->type_name("NAMESPACE/NAME");
}

void add_control_flags(CLI::App& command, config::ControlFlags& flags, uint32_t& poll_seconds) {
  command.option_defaults()->group("Model control, as in Triton");
  command
      .add_option("--model-control-mode", flags.mode,
                  "explicit serves only what is loaded; the others refuse load and unload calls")
      ->transform(CLI::IsMember({"none", "poll", "explicit"}, CLI::ignore_case));
  command.add_option("--load-model", flags.models, "With explicit: load it at the start; * is all")
      ->allow_extra_args(false)
      ->type_name("NAME");
  command.add_option("--repository-poll-secs", poll_seconds, "With poll: default 15; 0 is never")
      ->check(CLI::Range(0, 86400).description(""))
      ->type_name("SECONDS");
}

void add_load_flags(CLI::App& command, LoadArguments& arguments) {
  command.add_option("SCENARIO", arguments.scenario, "Streams of traffic, in YAML")->type_name("");
  for (const load::Flag& flag : load::kFlags) {
    command.add_option(std::string(flag.flag), arguments.flags[flag.key], std::string(flag.help))
        ->allow_extra_args(false)
        ->expected(1)
        ->take_all()
        ->type_name(std::string(flag.value))
        ->group(flag.scope == load::Flag::Scope::kScenario ? "The run, over what a file says"
                                                           : "One stream, with no file");
  }
  CLI::Option* search =
      command.add_flag("--search", arguments.search, "Find the highest rate that keeps every SLO");
  command.add_option("--scale", arguments.scale, "A stream to scale; default: all with a rate")
      ->allow_extra_args(false)
      ->type_name("STREAM")
      ->needs(search);
  command.add_option("--precision", arguments.precision, "When the search ends; default 5%")
      ->type_name("PERCENT")
      ->needs(search);
  command.add_option("--compare", arguments.compare, "Then send the same to another server")
      ->allow_extra_args(false)
      ->type_name("URL");
  command.add_option("--html", arguments.html, "Write a report with plots")->type_name("FILE");
}

void add_fit_flags(CLI::App& command, FitArguments& arguments) {
  command.add_option("MODEL", arguments.model, "A GGUF file or hf://OWNER/REPO/FILE")
      ->required()
      ->type_name("");
  const auto add = [&](const char* flag, auto& value, const char* type, const char* help) {
    return command.add_option(flag, value, help)->allow_extra_args(false)->type_name(type);
  };
  CLI::Option* memory =
      add("--memory", arguments.memory, "SIZE", "A card with this much; 2x24GiB shards over two");
  CLI::Option* card = add("--card", arguments.cards, "NAME", "A card such as L4, or 2xH100");
  card->excludes(memory);
  command.add_flag("--cpu", arguments.cpu, "Cores, with --memory or this machine's")
      ->excludes(card);
  add("--reserve", arguments.reserve, "SIZE", "Set aside on each device; default as in serve");
  add("--context", arguments.context, "TOKENS", "The most in one sequence");
  add("--sequences", arguments.sequences, "COUNT", "At once, each with a full context");
  add("--kv-type", arguments.kv_type, "TYPE:{f16,q8_0,q4_0}", "Of the KV cache; default f16");
  CLI::Option* size = add("--kv-size", arguments.kv_size, "SIZE", "Of the whole KV cache");
  add("--kv-tokens", arguments.kv_tokens, "TOKENS", "In the whole KV cache")->excludes(size);
  command.footer("With neither --memory nor --card, it is for this machine's largest device.");
}

void add_command(CLI::App& app, const Command& command) {
  CLI::App* added = app.add_subcommand(command.name, command.summary)->footer(command.footer);
  for (const Option& own : command.options) {
    if (own.value.empty() && own.name.starts_with('-')) {
      added->add_flag(own.name)->description(own.help);
      continue;
    }
    CLI::Option* option = added->add_option(own.name)->description(own.help)->type_name(own.value);
    option->required(own.is_required);
    if (own.repeats) option->take_all();
    if (own.repeats && option->get_positional()) option->expected(1, -1)->allow_extra_args();
    if (!own.choices.empty()) option->transform(CLI::IsMember(own.choices, CLI::ignore_case));
  }
}

Given given_to(const CLI::App& command) {
  Given given;
  for (const CLI::Option* option : command.get_options()) {
    if (option->count() == 0) continue;
    given.values[option->get_name()] = option->as<std::vector<std::string>>();
  }
  return given;
}

// The reverse of add_command(), for a subcommand however it was defined.
Command described(const CLI::App& app) {
  Command command{.name = app.get_name(), .summary = app.get_description()};
  for (const CLI::Option* option : app.get_options()) {
    Option own{.name = option->get_name(option->get_positional(), !option->get_positional()),
               .value = option->get_expected_max() == 0 ? "" : option->get_type_name(),
               .help = option->get_description(),
               .repeats = option->get_expected_max() > 1 ||
                          option->get_multi_option_policy() == CLI::MultiOptionPolicy::TakeAll};
    // CLI11 gives choices only as it shows them: "FORMAT:{table,json}".
    if (const size_t start = own.value.find(":{"); start != std::string::npos) {
      own.choices =
          CLI::detail::split(own.value.substr(start + 2, own.value.size() - start - 3), ',');
      own.value.resize(start);
    }
    command.options.push_back(std::move(own));
  }
  return command;
}

// Where the first argument is a word but no subcommand.
std::optional<std::string> why_no_command(const CLI::App& app, std::string_view word) {
  if (word.starts_with('-')) return std::nullopt;
  std::vector<std::string_view> names;
  for (const CLI::App* command : app.get_subcommands({})) {
    if (command->get_name() == word) return std::nullopt;
    if (!command->get_group().empty()) names.emplace_back(command->get_name());
  }
  const std::string flag = "--" + std::string(word);
  const std::optional<std::string_view> meant =
      app.get_option_no_throw(flag) != nullptr ? flag : nearest(word, names);
  return "there is no command " + quote(word) +
         (meant ? "; did you mean " + quote(*meant) + "?" : "; rateio --help lists them");
}

int print_completion(const CLI::App& app, const std::string& shell) {
  std::vector<Command> commands;
  for (const CLI::App* command : app.get_subcommands({})) {
    if (!command->get_group().empty()) commands.push_back(described(*command));
  }
  return print_report(completion_script(shell, commands)) ? kDone : kFailed;
}

int run(int argc, char** argv) {
  CLI::App app("Rateio shares GPUs between teams.", "rateio");
  app.set_version_flag("--version", about, "Print the version, the commit and the libraries");
  app.require_subcommand(0, 1);

  config::Arguments arguments;
  std::string format = "table";
  CLI::App* serving =
      app.add_subcommand("serve", "Serve models to KServe v2, Triton and OpenAI clients");
  add_model_flags(*serving, arguments);
  serving->add_option("--log-format", arguments.log_format, "Default text")
      ->transform(CLI::IsMember({"text", "json"}, CLI::ignore_case));
  ServeArguments serve_arguments;
  add_serve_flags(*serving, serve_arguments);
  add_control_flags(*serving, arguments.control, serve_arguments.poll_seconds);
  CLI::App* checking =
      app.add_subcommand("check", "Load what serve would, report on each model, and exit");
  add_model_flags(*checking, arguments);
  FitArguments fit_arguments;
  CLI::App* fitting =
      app.add_subcommand("fit", "Say how a GGUF model would fit in memory, without loading it");
  add_fit_flags(*fitting, fit_arguments);
  LoadArguments load_arguments;
  CLI::App* loading = app.add_subcommand(
      "load", "Send traffic to any KServe v2 or OpenAI server, and check its SLOs");
  add_load_flags(*loading, load_arguments);
  for (CLI::App* command : {checking, fitting, loading}) {
    command->add_option("--format", format, "How to print the report")
        ->transform(CLI::IsMember({"table", "json"}, CLI::ignore_case));
  }
  const std::array commands = {usage_command(),     rollout_command(), compare_command(),
                               profile_command(),   advise_command(),  simulate_command(),
                               scheduler_command(), agent_command(),   plan_command(),
                               status_command(),    key_command(),     demo_command()};
  for (const Command& command : commands) add_command(app, command);
  std::string shell;
  CLI::App* completing = app.add_subcommand("completion", "Print a shell's completion script");
  completing->add_option("SHELL", shell, "Whose")
      ->required()
      ->type_name("")
      ->transform(CLI::IsMember({"bash", "zsh", "fish"}, CLI::ignore_case));
  completing->footer(
      "bash: source <(rateio completion bash)\nzsh:  source <(rateio completion zsh)\n"
      "fish: rateio completion fish | source");
  // The empty group hides it. Its argument only tells `ps` whose it is.
  std::string tenant;
  CLI::App* working = app.add_subcommand("worker")->group("");
  working->add_option("TENANT", tenant);

  if (const auto problem = argc > 1 ? why_no_command(app, argv[1]) : std::nullopt) {
    std::cerr << "error: " << *problem << '\n';
    return kBadUsage;
  }
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? kDone : kBadUsage;
  }
  if (serving->parsed() || checking->parsed()) arguments.memory = device::memory_for_requests();
  if (serving->parsed()) return serve(arguments, serve_arguments);
  if (completing->parsed()) return print_completion(app, shell);
  if (working->parsed()) return worker();
  for (const Command& command : commands) {
    if (app.got_subcommand(command.name))
      return command.run(given_to(*app.get_subcommand(command.name)));
  }
  const Format chosen = format == "json" ? Format::kJson : Format::kTable;
  if (checking->parsed()) return check(arguments, chosen);
  if (fitting->parsed()) return fit(fit_arguments, chosen);
  if (loading->parsed()) return run_load(load_arguments, chosen);
  std::cerr << app.help();
  return kBadUsage;
}

}  // namespace
}  // namespace rateio::cli

int main(int argc, char** argv) {
  rateio::backend::llama::prepare_process();
  return rateio::cli::run(argc, argv);
}
