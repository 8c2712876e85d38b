#include <fmt/format.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <csignal>

#include "base/text.h"
#include "daemon/commands.h"
#include "daemon/view/terminal.h"
#include "os/file.h"
#include "proto/wire_limits.h"
#include "transport/secret.h"

namespace gatherd::cli {
namespace {

constexpr int usage_error = 2;

constexpr const char* general_examples = R"(Examples:
  gatherd exec --dir runs/exp1 -- torchrun train.py     a job as it is
  gatherd run -n 4 --dir runs/exp1 -- python train.py   a chief and 4 workers
  gatherd view runs                                     look at runs in the browser
  gatherd tail runs/exp1                                watch the metrics
  gatherd status --stacks runs/exp1                     see which rank is stuck
  gatherd chief --dir runs/exp1 --world-size 4          a chief by itself
  ./trainer | gatherd worker --dir runs/exp1            log from any language)";

constexpr const char* settings_note = R"(
A setting comes from its flag, else its variable (--patience is GATHERD_PATIENCE),
else the --config file (JSON with comments), else its default.)";

void add_settings(CLI::App& app, chief::Flags& flags, bool with_world_size) {
  app.add_option("--config", flags.config, "A file of settings")->type_name("FILE");
  for (const chief::Setting& setting : chief::all_settings()) {
    if (setting.key == "world_size" && !with_world_size) continue;
    const std::string key(setting.key);
    const std::string help(setting.help);
    if (setting.type == chief::Setting::Type::flag) {
      app.add_flag_function(
          fmt::format("{},!--no-{}", setting.flag(), setting.flag().substr(2)),
          [&flags, key](std::int64_t count) { flags.values[key] = count > 0 ? "true" : "false"; },
          help);
      continue;
    }
    const bool is_list = setting.type == chief::Setting::Type::list;
    app.add_option_function<std::string>(
           setting.flag(), [&flags, key](const std::string& text) { flags.values[key] = text; },
           help)
        ->type_name(std::string(setting.placeholder))
        ->multi_option_policy(is_list ? CLI::MultiOptionPolicy::Join
                                      : CLI::MultiOptionPolicy::TakeLast);
  }
}

CLI::App* add_chief(CLI::App& app, ChiefCommand& command) {
  CLI::App* chief = app.add_subcommand("chief", "Serve a run directory until SIGINT or SIGTERM");
  add_settings(*chief, command.flags, true);
  chief->add_flag("--exit-when-done", command.exit_when_done, "Stop when the last rank has gone");
  chief->add_flag("--detach", command.detach)->group("");
  chief->add_flag("--outlast-ranks", command.outlast_ranks)->group("");
  // Only for ranks that look for their chief among the host's processes.
  chief->add_option("--launch")->expected(1)->group("");
  chief->add_option("--default-bind", command.default_bind)->group("");
  chief->footer(std::string(R"(Examples:
  gatherd chief --dir runs/exp1 --world-size 4
  GATHERD_TOKEN=$(gatherd token) gatherd chief --dir runs/exp1 --bind tcp://0.0.0.0:29650
)") + settings_note);
  return chief;
}

CLI::App* add_relay(CLI::App& app, RelayCommand& command) {
  CLI::App* relay = app.add_subcommand("relay", "Fold the calls of some workers for their chief");
  relay::Options& options = command.options;
  CLI::Option* address =
      relay->add_option("--address", options.address, "Its chief, or another relay")
          ->option_text("ADDRESS");
  relay->add_option("--dir", options.dir, "Its chief's run directory, instead")
      ->option_text("DIR")
      ->excludes(address);
  relay->add_option("--bind", command.bind, "Where its workers connect")->type_name("ADDRESS");
  relay->add_flag_callback(
      "--insecure", [&] { command.flags.values["insecure"] = "true"; },
      "Admit workers on TCP with no token");
  relay->add_option("--home", options.home)->group("");
  relay->footer(R"(Examples:
  gatherd relay --address tcp://chief-host:29650 --bind ipc:///tmp/relay.sock
  GATHERD_ADDRESS=ipc:///tmp/relay.sock python train.py
Under torchrun, Slurm and MPI, relays start by themselves.)");
  return relay;
}

CLI::App* add_run(CLI::App& app, RunCommand& command) {
  CLI::App* run = app.add_subcommand("run", "Start a chief and N workers on this host");
  run->add_option("-n,--world-size", command.ranks, "How many workers (default: 1)")
      ->check(CLI::Range(1, limits::world_size).description(""))
      ->type_name("N");
  run->add_option("--grace", command.grace_seconds,
                  "How long a stopped worker has to exit (default: 10)")
      ->check(CLI::Range(0.0, 86400.0).description(""))
      ->type_name("SECONDS");
  add_settings(*run, command.flags, false);
  run->add_option("command", command.command, "What each worker runs, after --");
  run->footer(std::string(R"(Examples:
  gatherd run -n 4 --dir runs/exp1 -- python train.py --epochs 3

The exit code is that of the first worker to fail.
)") + settings_note);
  return run;
}

CLI::App* add_exec(CLI::App& app, ExecCommand& command) {
  CLI::App* exec = app.add_subcommand("exec", "Run a PyTorch job as it is, and record it");
  exec->add_option("--watch", command.watch_every, "Add per-layer statistics at every Nth step")
      ->check(CLI::Range(1, INT32_MAX).description(""))
      ->type_name("EVERY");
  add_settings(*exec, command.flags, true);
  exec->add_option("command", command.command, "The job's launch command, after --");
  exec->footer(std::string(R"(Examples:
  gatherd exec --dir runs/exp1 -- torchrun --nproc-per-node 8 train.py
  srun gatherd exec --dir runs/exp1 -- python train.py

The input, output, signals and exit code are those of the command.
)") + settings_note);
  return exec;
}

CLI::App* add_worker(CLI::App& app, WorkerCommand& command) {
  CLI::App* worker =
      app.add_subcommand("worker", "Log the JSON lines on standard input as one rank");
  ConnectOptions& options = command.options;
  worker->add_option("--dir", options.dir, "The run directory")->type_name("DIR");
  worker->add_option("--address", options.address, "A running chief, instead of a directory")
      ->type_name("ADDRESS");
  worker->add_option("--rank", options.rank, "This rank (default: from the launcher)")
      ->type_name("RANK");
  worker
      ->add_option("--world-size", options.world_size,
                   "The job's size (default: from the launcher)")
      ->type_name("N");
  CLI::Option* guest =
      worker->add_flag("--guest", command.as_guest, "Join a running job with no rank")
          ->excludes("--rank", "--world-size")
          ->option_text(" ");
  worker->add_option("--name", command.name, "What the chief's log calls the guest")
      ->needs(guest)
      ->option_text("NAME");
  worker
      ->add_option_function<double>(
          "--connect-timeout",
          [&options](double seconds) { options.connect_timeout = Seconds(seconds); },
          "How long to wait for the chief (default: 300)")
      ->type_name("SECONDS");
  worker->footer(R"(Examples:
  ./trainer | gatherd worker --dir runs/exp1 --rank 0 --world-size 4
  ./evaluator | gatherd worker --dir runs/exp1 --guest --name eval

It logs lines like this one, and passes all others through:
  {"step":3,"phase":"train","metrics":{"lr":0.1,"loss":{"mean":2.5,"weight":64}}})");
  return worker;
}

CLI::Option* add_viewed_directory(CLI::App& app, std::string& dir, KeyFilter& keys) {
  app.add_option_function<std::string>(
         "--keys", [&keys](const std::string& globs) { keys.add(globs); },
         "Only the keys that match; may be repeated")
      ->type_name("GLOB,...")
      ->multi_option_policy(CLI::MultiOptionPolicy::Join);
  return app.add_option("dir,--dir", dir, "The run (default: the newest in gatherd-runs/)")
      ->option_text("DIR");
}

void add_viewed_run(CLI::App& app, RunChoice& run, KeyFilter& keys) {
  CLI::Option* dir = add_viewed_directory(app, run.dir, keys);
  app.add_option("--address", run.address, "A remote chief, instead of a directory")
      ->option_text("ADDRESS")
      ->excludes(dir);
}

CLI::App* add_tail(CLI::App& app, TailCommand& command) {
  CLI::App* tail = app.add_subcommand("tail", "Follow a run's rows and its chief's log");
  add_viewed_run(*tail, command.run, command.keys);
  tail->add_option("-n", command.last, "Start with the last N rows")
      ->check(CLI::Range(std::int64_t{0}, INT64_MAX).description(""))
      ->type_name("N");
  tail->add_flag("--no-follow", command.no_follow, "Print what is there and exit");
  tail->add_flag("--log", command.log_only, "Print only the chief's log");
  tail->add_flag("--json", command.json, "Print the rows, or the log, as JSON Lines");
  tail->footer(R"(Examples:
  gatherd tail runs/exp1
  gatherd tail --keys 'loss,timer/*' runs/exp1
  gatherd tail --no-follow -n 1 --json runs/exp1)");
  return tail;
}

CLI::App* add_status(CLI::App& app, StatusCommand& command) {
  CLI::App* status =
      app.add_subcommand("status", "Tell who waits for whom, and where each rank is");
  add_viewed_run(*status, command.run, command.keys);
  status->add_flag("--json", command.json, "Print one JSON object");
  CLI::Option* stacks =
      status->add_flag("--stacks", command.stacks, "Also show the ranks' Python stacks")
          ->option_text(" ");
  status->add_flag("--watch", command.watch, "Redraw every second, with a sparkline per metric")
      ->excludes(stacks)
      ->option_text(" ");
  status->add_option("--attempt", command.run.attempt, "Show this attempt, and not the newest")
      ->type_name("N");
  status
      ->add_flag("--bad-hosts", command.bad_hosts,
                 "Print only the hosts whose GPU or network has failed")
      ->excludes("--json", "--stacks", "--watch", "--attempt", "--address")
      ->option_text(" ");
  status->footer(R"(Examples:
  gatherd status --stacks runs/exp1
  gatherd status --watch --address tcp://chief-host:29650

It exits with 0 for a sound job, and 3 for a stuck or failed one.)");
  return status;
}

CLI::App* add_time(CLI::App& app, TimeCommand& command) {
  CLI::App* time = app.add_subcommand("time", "Tell where a run's time has gone");
  time->add_option("dir,--dir", command.dir, "The run (default: the newest in gatherd-runs/)")
      ->option_text("DIR");
  time->add_flag("--json", command.json, "Print one JSON object");
  time->footer("Examples:\n  gatherd time runs/exp1");
  return time;
}

CLI::App* add_export(CLI::App& app, ExportCommand& command) {
  CLI::App* exported = app.add_subcommand("export", "Print a run as one row per phase and step");
  add_viewed_directory(*exported, command.dir, command.keys);
  exported->add_option("--format", command.format, "csv (default), jsonl or parquet")
      ->check(CLI::IsMember({"csv", "jsonl", "parquet"}).description(""))
      ->type_name("FORMAT");
  exported->add_option("-o,--output", command.output, "Write this file, and print nothing")
      ->type_name("FILE");
  exported->add_flag("--all", command.all, "Every row as it was written, replaced ones too");
  exported->footer(R"(Examples:
  gatherd export runs/exp1 > exp1.csv
  gatherd export runs/exp1 --format jsonl --keys loss
  gatherd export runs/exp1 --format parquet -o exp1.parquet)");
  return exported;
}

CLI::App* add_diagnose(CLI::App& app, DiagnoseCommand& command) {
  CLI::App* diagnose =
      app.add_subcommand("diagnose", "Name the rank behind a hang, from PyTorch's recorder dumps");
  diagnose->add_option("paths", command.paths, "Dumps, as pickle or JSON, or their directories")
      ->required()
      ->option_text("PATH...");
  diagnose->add_flag("--json", command.json, "Print one JSON object");
  diagnose->footer(R"(Examples:
  gatherd diagnose ~/.cache/torch
  gatherd diagnose --json outputs/comm_traces

It exits with 0 if no rank waits for another, and 3 if it has a finding.)");
  return diagnose;
}

int run(int argc, char** argv) {
  for (const std::string_view name : {"view", "report", "forward"}) {
    if (argc > 1 && argv[1] == name) hand_over_to_python(name, {argv + 1, argv + argc});
  }
  CLI::App app("Combines metrics across the ranks of a training job.", "gatherd");
  app.set_version_flag("--version", "gatherd " GATHERD_VERSION);
  app.require_subcommand(0, 1);
  app.footer(general_examples);
  ExecCommand exec_command;
  RunCommand run_command;
  TailCommand tail_command;
  StatusCommand status_command;
  TimeCommand time_command;
  ExportCommand export_command;
  DiagnoseCommand diagnose_command;
  ChiefCommand chief_command;
  RelayCommand relay_command;
  WorkerCommand worker_command;
  const CLI::App* exec = add_exec(app, exec_command);
  const CLI::App* run = add_run(app, run_command);
  const CLI::App* tail = add_tail(app, tail_command);
  const CLI::App* status = add_status(app, status_command);
  const CLI::App* time = add_time(app, time_command);
  const CLI::App* exported = add_export(app, export_command);
  const CLI::App* diagnose = add_diagnose(app, diagnose_command);
  app.add_subcommand("view", "Show runs in the browser, while they go on or afterwards");
  app.add_subcommand("report", "Write that page as one HTML file");
  app.add_subcommand("forward", "Send a run to Weights & Biases or MLflow");
  const CLI::App* chief = add_chief(app, chief_command);
  const CLI::App* relay = add_relay(app, relay_command);
  const CLI::App* worker = add_worker(app, worker_command);
  const CLI::App* token = app.add_subcommand("token", "Print a new secret for GATHERD_TOKEN")
                              ->footer("Examples:\n  export GATHERD_TOKEN=$(gatherd token)");
  // The parser must not see the workers' command: it would split an argument such as "[a,b]".
  char** separator = std::find(argv, argv + argc, std::string_view("--"));
  const bool has_command = separator != argv + argc && (argv[1] == std::string_view("run") ||
                                                        argv[1] == std::string_view("exec"));
  try {
    app.parse(has_command ? static_cast<int>(separator - argv) : argc, argv);
  } catch (const CLI::Success& help_or_version) {
    return app.exit(help_or_version);
  } catch (const CLI::ParseError& error) {
    throw InvalidArgument(printable(error.what()) + "; see `gatherd --help`");
  }
  if (run->parsed() || exec->parsed()) {
    std::vector<std::string>& command = run->parsed() ? run_command.command : exec_command.command;
    if (has_command) command.insert(command.end(), separator + 1, argv + argc);
    if (command.empty()) {
      throw InvalidArgument(
          fmt::format("{0} needs a command, after --; see `gatherd {0} --help`", argv[1]));
    }
    return run->parsed() ? execute(run_command) : execute(exec_command);
  }
  if (tail->parsed()) return execute(tail_command);
  if (status->parsed()) return execute(status_command);
  if (time->parsed()) return execute(time_command);
  if (exported->parsed()) return execute(export_command);
  if (diagnose->parsed()) return execute(diagnose_command);
  if (chief->parsed()) return execute(chief_command);
  if (relay->parsed()) return execute(relay_command);
  if (worker->parsed()) return execute(worker_command);
  if (token->parsed()) {
    os::write_fully(STDOUT_FILENO, transport::make_token() + "\n");
    return 0;
  }
  os::write_fully(STDERR_FILENO, app.help());
  return usage_error;
}

}  // namespace

}  // namespace gatherd::cli

int main(int argc, char** argv) {
  // A closed pipe and a file size limit are failed writes, which each command handles.
  static_cast<void>(std::signal(SIGPIPE, SIG_IGN));
  static_cast<void>(std::signal(SIGXFSZ, SIG_IGN));
  try {
    return gatherd::cli::run(argc, argv);
  } catch (const gatherd::cli::Output::Closed&) {
    return 0;
  } catch (const gatherd::InvalidArgument& error) {
    gatherd::cli::report("error", error.what());
    return gatherd::cli::usage_error;
  } catch (const std::exception& error) {
    gatherd::cli::report("error", error.what());
    return 1;
  }
}
