#include <cstring>
#include <iostream>

#include "aggregators/aggregate.h"
#include "collectors/import/open.h"
#include "collectors/recording/json_lines.h"
#include "commands.h"
#include "exporters/export.h"
#include "layerprof/error.h"
#include "layerprof/text.h"
#include "output_folder.h"
#include "progress.h"

namespace layerprof {
namespace {

namespace fs = std::filesystem;

Profile analyse(const ReportRequest& request) {
  importing::Opened opened = importing::open_inputs(request.inputs);
  if (const auto* events = std::get_if<EventSource>(&opened)) {
    const EventSource source = with_progress(*events);
    return aggregate(source, survey(source, request.options), request.depth);
  }
  if (request.depth || request.options != Options{}) {
    throw Error(fmt::format(
        "{}: a report cannot be analysed again; for --depth and the analysis flags, give what it was made from",
        request.inputs.front().string()));
  }
  return merge_reports(std::get<std::vector<Profile>>(std::move(opened)));
}

void check_output(const ReportRequest& request) {
  std::error_code ignored;
  for (const auto& input : request.output ? request.inputs : std::vector<fs::path>()) {
    if (fs::equivalent(*request.output, input, ignored))
      throw Error(fmt::format("{}: -o names the input, which would be lost", *request.output));
  }
}

void write_stdout(const std::function<void(std::ostream&)>& write) {
  write(std::cout);
  if (!std::cout.flush()) throw Error(fmt::format("cannot write the output: {}", std::strerror(errno)));
}

void keep_only_model(Profile& profile, int number) {
  if (profile.has_only_stacks() && static_cast<std::size_t>(number) <= profile.sampled.size()) {
    profile.sampled = {std::move(profile.sampled[number - 1])};
    return;
  }
  if (static_cast<std::size_t>(number) > profile.models.size()) {
    throw Error(fmt::format("--model {}: the input has {}; `--table models` lists them", number,
                            counted(static_cast<double>(profile.models.size()), "model")));
  }
  profile.models = {std::move(profile.models[number - 1])};
  profile.models.front().minor = false;
}

void write_report(const Profile& profile, const ReportRequest& request, std::ostream& out) {
  if (request.format == "json") {
    write_json(profile, out);
  } else if (request.format == "folded") {
    (request.stacks ? write_folded_stacks : write_folded)(profile, out);
  } else if (request.format == "csv") {
    write_csv_table(profile, request.table.value_or(profile.has_only_stacks() ? "functions" : "layers"), out);
  } else if (request.table) {
    write_markdown_table(profile, *request.table, out);
  } else {
    write_markdown_report(profile, out);
  }
}

// A table or a flame graph has no place to say that something is missing from it.
void warn_of_omissions(const Profile& profile, const ReportRequest& request) {
  if (request.format == "json" || (request.format == "md" && !request.table)) return;
  for (const auto& note : profile.notes) {
    if (profile.models.empty() || note.code.starts_with("recording_") || note.code.starts_with("input_")) {
      std::cerr << "layerprof: " << printable(note.message) << '\n';
    }
  }
  if (request.format == "folded" && profile.sampled.size() > 1) {
    std::cerr << printable(
                     fmt::format("layerprof: these stacks are of {}, the first of {} events; --model picks another",
                                 profile.sampled.front().name, profile.sampled.size()))
              << '\n';
  }
  if (request.format == "csv" && !is_table_of_whole_run(request.table.value_or("")) && profile.models.size() > 1) {
    std::cerr << printable(
                     fmt::format("layerprof: this table is of {}, the costliest of {} models; --model picks another",
                                 profile.models.front().label, profile.models.size()))
              << '\n';
  }
}

}  // namespace

void report(const ReportRequest& request) {
  if (request.table && request.format != "md" && request.format != "csv") {
    throw Error("--table goes with --format md or csv");
  }
  if (request.stacks && request.format != "folded") throw Error("--stacks goes with --format folded");
  check_output(request);
  Profile profile = analyse(request);
  if ((request.stacks || (request.format == "folded" && profile.has_only_stacks())) && profile.frames.empty()) {
    throw Error(
        fmt::format("{}: has no stacks; record them with `layerprof run --stacks`", request.inputs.front().string()));
  }
  if (request.model) keep_only_model(profile, *request.model);
  const auto write = [&](std::ostream& out) { write_report(profile, request, out); };
  if (request.output && request.output != "-") {
    write_file(*request.output, write);
  } else {
    write_stdout(write);
  }
  warn_of_omissions(profile, request);
}

void dump(const fs::path& input) {
  const importing::Opened opened = importing::open_inputs({input});
  const auto* events = std::get_if<EventSource>(&opened);
  if (!events) throw Error(fmt::format("{}: a report has no events; give what it was made from", input.string()));
  write_stdout([&](std::ostream& out) { recording::write_json_lines(*events, out); });
}

}  // namespace layerprof
