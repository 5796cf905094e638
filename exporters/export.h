// Declares every way to write a Profile, a Comparison or a timeline. Exporters only format; the aggregators compute the
// figures.
#pragma once

#include <map>
#include <ostream>
#include <string>
#include <string_view>
#include <vector>

#include "exporters/markdown_layout.h"
#include "exporters/pictures/pictures.h"
#include "exporters/tables/tables.h"
#include "layerprof/profile/comparison.h"
#include "layerprof/profile/timeline.h"

namespace layerprof {

// Each page, picture and part of a report has this text near its start, so that a later run may replace the file.
inline constexpr std::string_view signature = "<!-- Made by layerprof -->";

// A picture follows the run's overview, the latency of the first overall model, or the summaries of all models.
enum class PicturePlace : std::uint8_t { overview, latency, summaries };

struct PictureLink {
  std::string title;
  std::string file;  // a file name in the report's folder
  PicturePlace place = PicturePlace::summaries;
};

// LinkedFiles lists the files that have been written beside a Markdown report.
struct LinkedFiles {
  std::vector<PictureLink> pictures;
  std::map<std::string, std::string> parts;  // maps a ReportPart::file to its name in the report's folder
};

void write_markdown_report(const Profile& profile, const LinkedFiles& files, std::ostream& out);
// `part` is one of the parts of lay_out_markdown(profile).
void write_markdown_part(const Profile& profile, const ReportPart& part, std::ostream& out);
void write_html_report(const Profile& profile, std::ostream& out);
void write_json(const Profile& profile, std::ostream& out);
// Writes folded stacks of layers, in nanoseconds. A model's lines sum to its steps times its duration.
void write_folded(const Profile& profile, std::ostream& out);
// Writes the sampled call stacks of the whole run, in nanoseconds of CPU time.
void write_folded_stacks(const Profile& profile, std::ostream& out);
// These two write the same stacks in pprof's format. They throw Error for a profile of over 4 GB.
void write_pprof(const Profile& profile, std::ostream& out);
void write_pprof_of_stacks(const Profile& profile, std::ostream& out);
void write_terminal_summary(const Profile& profile, std::ostream& out);

// These functions write SVG.
void write_flame_graph(const Profile& profile, std::ostream& out);
void write_flame_graph_of_stacks(const Profile& profile, std::ostream& out);
void write_flame_graph(const Comparison& comparison, std::ostream& out);
void write_plots(const std::vector<Picture>& plots, std::ostream& out);
// Returns the pictures of the costliest models for which `draw` gives one.
std::vector<Picture> plots_of_models(const Profile& profile, Picture (*draw)(const Model&));

// Writes the model's layers as a Graphviz graph.
void write_dot(const Model& model, std::ostream& out);
// Writes Chrome's trace event format.
void write_trace(const timeline::Source& source, std::ostream& out);

void write_markdown(const Comparison& comparison, std::ostream& out);
// Tells the user how to settle a comparison that the gate cannot decide.
std::string_view advice_when_undecided(const Comparison& comparison);
void write_json(const Comparison& comparison, std::ostream& out);
// Each line has two weights: the nanoseconds per step before, and after.
void write_folded(const Comparison& comparison, std::ostream& out);

// In the next three functions, `name` must be one of table_names().
// Writes a table of the whole run once, and any other table for each model that is not minor.
void write_markdown_table(const Profile& profile, std::string_view name, std::ostream& out);
// Writes a table of the whole run, or else the table of the first model only.
void write_csv_table(const Profile& profile, std::string_view name, std::ostream& out);
// Writes the same table as an object with `columns` and `rows`, in which figures are numbers and unknown cells are
// null.
void write_json_table(const Profile& profile, std::string_view name, std::ostream& out);

}  // namespace layerprof
