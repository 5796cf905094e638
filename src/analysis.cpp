#include "analysis.h"

#include <fmt/format.h>

#include <cstring>
#include <iostream>

#include "aggregators/aggregate.h"
#include "collectors/import/open.h"
#include "layerprof/error.h"
#include "output_folder.h"
#include "progress.h"

namespace layerprof {

namespace fs = std::filesystem;

Profile analyse(const std::vector<fs::path>& inputs, const Options& options, std::optional<int> depth) {
  importing::Opened opened = importing::open_inputs(inputs);
  if (const auto* events = std::get_if<EventSource>(&opened)) {
    const EventSource source = with_progress(*events);
    return aggregate(source, survey(source, options), depth);
  }
  if (depth || options != Options{}) {
    throw Error(fmt::format(
        "{}: a report cannot be analysed again; for --depth and the analysis flags, give what it was made from",
        inputs.front().string()));
  }
  return merge_reports(std::get<std::vector<Profile>>(std::move(opened)));
}

EventSource events_of(const std::vector<fs::path>& inputs) {
  importing::Opened opened = importing::open_inputs(inputs);
  if (auto* events = std::get_if<EventSource>(&opened)) return std::move(*events);
  throw Error(fmt::format("{}: a report has no events; give what it was made from", inputs.front().string()));
}

void check_output(const std::optional<std::string>& output, const std::vector<fs::path>& inputs) {
  for (const auto& input : inputs) {
    if (output && importing::is_read_for(input, *output))
      throw Error(fmt::format("{}: -o names an input, which would be lost", *output));
  }
}

void write_output(const std::optional<std::string>& output, const std::function<void(std::ostream&)>& write) {
  if (output && output != "-") return write_file(*output, write);
  write(std::cout);
  if (!std::cout.flush()) throw Error(fmt::format("cannot write the output: {}", std::strerror(errno)));
}

}  // namespace layerprof
