#include <unistd.h>

#include <iostream>

#include "aggregators/timeline/play.h"
#include "collectors/recording/offline/json_lines.h"
#include "exporters/base/shown_models.h"
#include "layerprof/base/error.h"
#include "layerprof/base/text.h"
#include "layerprof/events/note_codes.h"
#include "src/commands/commands.h"
#include "src/output/analysis.h"
#include "src/output/linked_files.h"

namespace layerprof {
namespace {

namespace fs = std::filesystem;

void say(const std::string& message) { std::cerr << "layerprof: " << printable(message) << '\n'; }

bool has_stacks(const std::string& format) { return format == "folded" || format == "svg" || format == "pprof"; }

void check_flags(const ReportRequest& request) {
  const std::string& format = request.format;
  if (request.table && format != "md" && format != "csv" && format != "json")
    throw Error("--table goes with --format md, csv or json");
  if (request.stacks && !has_stacks(format)) throw Error("--stacks goes with --format folded, svg or pprof");
  if (request.pictures && (format != "md" || request.table || request.output.value_or("-") == "-"))
    throw Error("--pictures goes with a whole Markdown report, and -o FILE");
  if (format == "trace" && (request.depth || request.model))
    throw Error("--format trace always shows the whole run, so it takes neither --depth nor --model");
}

void keep_only_model(Profile& profile, int number) {
  if (profile.has_only_stacks() && static_cast<std::size_t>(number) <= profile.sampled.size()) {
    profile.sampled = {std::move(profile.sampled[number - 1])};
    return;
  }
  const auto index = static_cast<std::size_t>(number) - 1;
  const std::size_t listed = profile.models.size();
  if (index >= listed + profile.overall_models.size()) {
    std::string more;
    for (const Model& overall : profile.overall_models)
      more += fmt::format(", and {} is {}", model_number(profile, overall), overall.label);
    throw Error(fmt::format("--model {}: the input has {}; `--table models` lists them{}", number,
                            counted(static_cast<double>(listed), "model"), more));
  }
  Model kept = index < listed ? profile.models[index] : profile.overall_models[index - listed];
  kept.minor = false;
  kept.overall_label.clear();
  for (const Model& overall : profile.overall_models) {
    if (overall.label == kept.label) continue;
    std::erase_if(profile.notes, [&](const Note& note) { return note.message.starts_with(overall.label + ": "); });
  }
  profile.overall_models.clear();
  profile.models = {std::move(kept)};
}

void write_stacks(const Profile& profile, const ReportRequest& request, std::ostream& out) {
  if (request.format == "svg") {
    request.stacks ? write_flame_graph_of_stacks(profile, out) : write_flame_graph(profile, out);
  } else if (request.format == "pprof") {
    request.stacks ? write_pprof_of_stacks(profile, out) : write_pprof(profile, out);
  } else {
    request.stacks ? write_folded_stacks(profile, out) : write_folded(profile, out);
  }
}

void write_report(const Profile& profile, const ReportRequest& request, const LinkedFiles& files, std::ostream& out) {
  if (request.format == "json") {
    request.table ? write_json_table(profile, *request.table, out) : write_json(profile, out);
  } else if (request.format == "html") {
    write_html_report(profile, out);
  } else if (request.format == "dot") {
    write_dot(profile.models.front(), out);
  } else if (has_stacks(request.format)) {
    write_stacks(profile, request, out);
  } else if (request.format == "csv") {
    write_csv_table(profile, request.table.value_or(profile.has_only_stacks() ? "functions" : "layers"), out);
  } else if (request.table) {
    write_markdown_table(profile, *request.table, out);
  } else {
    write_markdown_report(profile, files, out);
  }
}

void warn_of_losses(const std::vector<Note>& notes, bool is_empty) {
  for (const auto& note : notes) {
    if (is_empty || std::ranges::count(note_codes::about_lost_input, note.code) > 0) say(note.message);
  }
}

void suggest_depth(const Model& model) {
  constexpr std::ptrdiff_t legible_layers = 300;
  if (std::ssize(model.layers) <= legible_layers) return;
  const auto down_to = [&](int depth) {
    return std::ranges::count_if(model.layers, [&](const Layer& layer) { return layer.depth <= depth; });
  };
  int depth = 1;
  while (down_to(depth + 1) <= legible_layers) ++depth;
  if (down_to(depth) < std::ssize(model.layers))
    say(fmt::format("this graph has {} layers; --depth {} leaves {}", model.layers.size(), depth, down_to(depth)));
}

// `output` says what was written for the costliest model only.
void name_other_models(const Profile& profile, std::string_view output) {
  if (profile.models.size() < 2) return;
  say(fmt::format("this {} is of {}, the costliest of {} models; --model picks another", output,
                  profile.models.front().label, profile.models.size()));
  for (const Model& overall : profile.overall_models)
    say(fmt::format("--model {} picks {}", model_number(profile, overall), overall.label));
}

// A table or a picture has no place for notes, so this function says on stderr what the output lacks.
void warn_of_omissions(const Profile& profile, const ReportRequest& request) {
  const std::string& format = request.format;
  if (format == "html" || ((format == "json" || format == "md") && !request.table)) return;
  warn_of_losses(profile.notes, profile.models.empty());
  if (has_stacks(format) && profile.sampled.size() > 1) {
    say(fmt::format("these stacks are of {}, the first of {} events; --model picks another",
                    profile.sampled.front().name, profile.sampled.size()));
  }
  const bool shows_one_model =
      format == "dot" || ((format == "csv" || format == "json") && !is_table_of_whole_run(request.table.value_or("")));
  if (shows_one_model) name_other_models(profile, format == "dot" ? "graph" : "table");
  if (format == "dot") suggest_depth(profile.models.front());
}

void report_timeline(const ReportRequest& request) {
  const EventSource source = events_of(request.inputs, request.rank);
  const RunScan found = scan_run(source, request.options);
  if (!found.weights.empty() && found.steps.empty())
    throw Error(fmt::format("{}: its stacks have no times; --format svg draws them", request.inputs.front().string()));
  write_output(request.output, [&](std::ostream& out) {
    write_trace([&](const timeline::Sink& sink) { timeline::play(source, found, sink); }, out);
  });
  warn_of_losses(found.notes, false);
}

}  // namespace

void report(const ReportRequest& request) {
  check_flags(request);
  check_output(request.output, request.inputs);
  if (request.format == "trace") return report_timeline(request);
  Profile profile = analyse(request.inputs, request.options, request.depth, request.rank);
  const std::string input = request.inputs.front().string();
  if ((request.stacks || (has_stacks(request.format) && profile.has_only_stacks())) && profile.frames.empty())
    throw Error(input + ": has no stacks; record them by giving --stacks to `run` or `capture`");
  if (request.format == "dot" && profile.models.empty()) throw Error(input + ": has no layers to make a graph of");
  if (request.model) keep_only_model(profile, *request.model);
  if (request.format == "pprof" && request.output.value_or("-") == "-" && isatty(STDOUT_FILENO) != 0)
    throw Error("--format pprof is binary; give -o FILE");
  const fs::path output = request.output.value_or("");
  const auto files = request.pictures ? write_linked_files(profile, output.parent_path(), output.stem().string() + '-')
                                      : LinkedFiles();
  write_output(request.output, [&](std::ostream& out) { write_report(profile, request, files, out); });
  warn_of_omissions(profile, request);
}

void dump(const fs::path& input, std::optional<int> rank) {
  const EventSource events = events_of({input}, rank);
  write_output(std::nullopt, [&](std::ostream& out) { recording::write_json_lines(events, out); });
}

}  // namespace layerprof
