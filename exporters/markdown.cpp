#include "cpu_summary.h"
#include "cpu_tables.h"
#include "export.h"
#include "layerprof/text.h"
#include "session_tables.h"
#include "summary.h"
#include "tables.h"
#include "weights.h"

namespace layerprof {
namespace {

constexpr std::size_t slowest_shown = 5;

void write_section(const Table& table, std::string_view level, std::ostream& out) {
  out << level << ' ' << markdown_text(table.title) << "\n\n";
  write_markdown(table, out);
  out << '\n';
}

void write_findings(const std::vector<Finding>& findings, std::string_view heading, std::string_view per,
                    std::ostream& out) {
  if (findings.empty()) return;
  out << heading << "\n\n";
  int rank = 0;
  for (const auto& finding : findings) {
    out << fmt::format("{}. **{}.** Estimated saving: {} {}.\n   {}\n", ++rank, markdown_text(finding.title),
                       duration_text(finding.estimated_saving_ns), per, markdown_text(finding.evidence));
    if (!finding.snippet.empty()) out << "   `" << finding.snippet << "`\n";
    out << "   " << markdown_text(finding.change) << '\n';
  }
  out << "\nSavings are estimates from this one run" << (rank > 1 ? ", and they overlap" : "")
      << ". Time a change to confirm it.\n\n";
}

Table kinds_summary(const Model& model) {
  Table table{fmt::format("Where the {} goes", duration_text(model.duration_ns)),
              {"Kind of layer", "Layers", "Time", "Share", "What holds it back"}};
  for (const auto& kind : summary::main_kinds(model)) {
    table.rows.push_back({{kind.name},
                          Cell::whole(kind.layers),
                          Cell::figure(duration_text(kind.duration_ns)),
                          Cell::figure(percent_text(kind.duration_ns, model.duration_ns)),
                          {kind.limit}});
  }
  return table;
}

Table slowest_summary(const Model& model) {
  Table table{"Slowest layers", {"Layer", "Kind", "Output", "Time", "p95", "Bound", "Of its roof"}};
  for (const Layer* layer : summary::slowest_layers(model, slowest_shown)) {
    const auto& roof = layer->roof;
    std::string bound(roof ? name_of(roof->bound) : "");
    if (roof && !roof->cause.empty()) bound += fmt::format(" ({})", roof->cause);
    table.rows.push_back(
        {{layer->name},
         {layer->kind},
         Cell::words(layer->output_shape ? shape_text(*layer->output_shape) : ""),
         Cell::figure(duration_text(layer->duration_ns)),
         model.has_steps() ? Cell::figure(duration_text(layer->spread.p95_ns)) : Cell::decimal(std::nullopt),
         Cell::words(bound),
         roof ? Cell::figure(percent_text(roof->roofline_ns, roof->attained_ns)) : Cell::decimal(std::nullopt)});
  }
  return table;
}

Table kernels_summary(const Model& model) {
  Table table{"Slowest kernels", {"Kernel", "Launched by", "Runs", "Time", "Share"}};
  const auto& kernels = model.gpu->kernel_names;
  for (const auto& kernel : std::span(kernels).first(std::min(kernels.size(), slowest_shown))) {
    table.rows.push_back({{kernel.name},
                          Cell::words(kernel.op),
                          Cell::whole(kernel.calls),
                          Cell::figure(duration_text(kernel.duration_ns)),
                          Cell::figure(percent_text(kernel.duration_ns, model.duration_ns))});
  }
  return table;
}

Table functions_summary(const Model& model) {
  Table table{"Hottest functions", {"In", "Samples", "Functions, by their share of its CPU time"}};
  const auto add = [&](const std::string& name, const CpuUse& use, std::size_t count) {
    if (use.samples->count > 0)
      table.rows.push_back({{name}, Cell::whole(use.samples->count), {summary::hottest_functions(use, count)}});
  };
  add(model.is_opaque() ? "the program" : "all layers", *model.cpu, model.is_opaque() ? 10 : 5);
  if (model.is_opaque()) return table;
  for (const Layer* layer : summary::slowest_layers(model, slowest_shown)) add(layer->name, *layer->cpu, 3);
  return table;
}

void write_model_summary(const Profile& profile, const Model& model, std::ostream& out) {
  out << "# " << markdown_text(summary::headline(model)) << "\n\n";
  for (const auto& line : summary::details(profile, model)) out << "- " << markdown_text(line) << '\n';
  out << '\n';
  if (!model.is_opaque()) write_section(kinds_summary(model), "##", out);
  write_findings(model.findings, "## What to change, in order", summary::per_step(model), out);
  if (!model.is_opaque()) write_section(slowest_summary(model), "##", out);
  if (model.cpu && model.cpu->samples && model.cpu->samples->count > 0)
    write_section(functions_summary(model), "##", out);
  if (model.gpu && !model.gpu->kernel_names.empty()) write_section(kernels_summary(model), "##", out);
}

void write_trust(const Profile& profile, std::ostream& out) {
  const bool has_steps = profile.models.empty() || profile.models.front().has_steps();
  if (!has_steps && profile.all_notes().empty() && summary::sources(profile).empty()) return;
  out << (profile.models.empty() ? "# No steps were recorded\n\n" : "# How far to trust this\n\n");
  for (const auto& note : profile.all_notes()) out << "- " << markdown_text(note.message) << '\n';
  if (profile.models.empty()) {
    if (const auto whole = summary::whole_run(profile); !whole.empty()) out << "- " << whole << '\n';
  } else {
    if (!profile.models.front().is_opaque() && has_steps) {
      out << "- Times are means per steady step, with the recording's own cost in them. From 10 steps on, the slowest "
             "and fastest tenth are left out.\n";
    }
    for (const auto& line : summary::sources(profile)) out << "- " << line << '\n';
    for (const auto& line : summary::cpu_sources(profile)) out << "- " << markdown_text(line) << '\n';
  }
  out << '\n';
}

void write_model_table(const ModelTable& kind, const Model& model, bool name_model, bool asked_for, std::ostream& out) {
  Table table = kind.build(model);
  if (kind.needs_rows && table.rows.empty() && !asked_for) return;
  if (name_model) table.title += ": " + model.label;
  write_section(table, "##", out);
}

void write_weights_report(const Profile& profile, std::ostream& out) {
  for (const auto& event : profile.sampled) write_weights_summary(event, out);
  out << "# How far to trust this\n\n";
  for (const auto& note : profile.notes) out << "- " << markdown_text(note.message) << '\n';
  out << "- A sample weighs its period, or 1 where the file has none. It has no layers or steps; `layerprof run "
         "--stacks` gives those.\n\n";
  write_section(weights_table(profile), "#", out);
}

}  // namespace

void write_markdown_report(const Profile& profile, std::ostream& out) {
  if (profile.has_only_stacks()) return write_weights_report(profile, out);
  write_findings(profile.findings, "# What to change in the run as a whole", "in all", out);
  if (const auto sweep = summary::sweep(profile); !sweep.empty()) {
    out << "# " << sweep.front() << "\n\n";
    for (const auto& line : std::span(sweep).subspan(1)) out << "- " << markdown_text(line) << '\n';
    out << '\n';
  }
  const auto major = profile.major_models();
  for (const auto* model : major) write_model_summary(profile, *model, out);
  if (const auto others = summary::other_models(profile, major); !others.empty()) {
    out << markdown_text(others) << "\n\n";
  }
  write_trust(profile, out);
  if (profile.models.empty()) return;
  out << "# Tables\n\n";
  write_section(models_table(profile), "##", out);
  for (const Table& table : {batches_table(profile), bounds_table(profile)}) {
    if (!table.rows.empty()) write_section(table, "##", out);
  }
  if (std::ranges::adjacent_find(profile.shapes, {}, &ShapeRow::root) != profile.shapes.end()) {
    write_section(shapes_table(profile), "##", out);
  }
  for (const auto* model : major) {
    for (const auto& kind : model_tables()) {
      if (kind.needs_rows || !model->is_opaque()) write_model_table(kind, *model, major.size() > 1, false, out);
    }
  }
  if (!profile.counters.empty()) write_section(counter_totals_table(profile), "##", out);
  for (const auto& peaks : profile.peaks) write_section(peaks_table(peaks), "##", out);
}

void write_markdown_table(const Profile& profile, std::string_view name, std::ostream& out) {
  if (const auto table = whole_run_table(profile, name)) return write_section(*table, "##", out);
  const auto major = profile.major_models();
  for (const auto* model : major) write_model_table(model_table(name), *model, major.size() > 1, true, out);
}

}  // namespace layerprof
