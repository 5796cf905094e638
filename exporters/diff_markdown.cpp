// Short enough for a comment on a pull request. The JSON has every row.
#include <cmath>
#include <span>

#include "document.h"
#include "export.h"
#include "layerprof/text.h"

namespace layerprof {
namespace {

constexpr std::size_t max_rows = 10;
constexpr std::size_t max_layer_name_bytes = 120;

std::string signed_percent(double share) { return fmt::format("{:+.1f}%", std::round(1000 * share) / 10 + 0.0); }

bool is_nil(double ns) {
  constexpr double least_ns = 5;
  return std::abs(ns) < least_ns;
}

std::string signed_duration(double ns) { return is_nil(ns) ? "0" : (ns < 0 ? "-" : "+") + duration_text(std::abs(ns)); }

std::string arrow(const Sides<std::string>& texts) { return texts[before] + " → " + texts[after]; }

std::string times_text(const Sides<double>& duration_ns) {
  return arrow({duration_text(duration_ns[before]), duration_text(duration_ns[after])});
}

// "+8.0% (95% interval +5.1% to +10.9%)".
std::string change_text(const TimeChange& time) {
  const auto share = time.share();
  if (!share) return signed_duration(time.change_ns);
  if (!time.margin_ns) return signed_percent(*share) + " (its noise is not known)";
  const double margin = *time.margin_ns / time.duration_ns[before];
  return fmt::format("{} (95% interval {} to {})", signed_percent(*share), signed_percent(*share - margin),
                     signed_percent(*share + margin));
}

// Nothing for what is the same, or unknown.
void add_work(const WorkChange& work, std::vector<std::string>& parts) {
  for (const auto& [amounts, unit] : {std::pair{work.flops, "FLOP"}, std::pair{work.bytes, "B"}}) {
    if (!amounts[before] || !amounts[after]) continue;
    const Sides<std::string> texts{scaled_text(*amounts[before], unit), scaled_text(*amounts[after], unit)};
    if (texts[before] != texts[after]) parts.push_back(arrow(texts));
  }
}

std::string remarks(const LayerChange& layer) {
  if (!layer.layers[before] || !layer.layers[after]) return layer.layers[after] ? "added" : "removed";
  std::vector<std::string> parts;
  if (layer.layers[before]->type != layer.layers[after]->type) parts.push_back("was " + layer.layers[before]->type);
  add_work(layer.work, parts);
  for (const Side side : both_sides) {
    if (!layer.only_kernels[side].empty())
      parts.push_back(
          fmt::format("{} {}", side == before ? "no longer" : "now", fmt::join(layer.only_kernels[side], ", ")));
  }
  return clipped(fmt::format("{}", fmt::join(parts, "; ")), 2 * max_layer_name_bytes);
}

std::vector<Cell> time_cells(const std::string& name, Cell second, const TimeChange& time) {
  const auto share = time.share();
  return {{clipped_path(name, max_layer_name_bytes)},
          std::move(second),
          Cell::figure(duration_text(time.duration_ns[before])),
          Cell::figure(duration_text(time.duration_ns[after])),
          Cell::figure(signed_duration(time.change_ns)),
          Cell::figure(time.margin_ns ? "±" + duration_text(*time.margin_ns) : "n/a"),
          Cell::figure(share ? signed_percent(*share) : "n/a")};
}

template <typename Item>
std::span<const Item> first_rows(const std::vector<Item>& items) {
  return std::span(items).first(std::min(items.size(), max_rows));
}

const char* change_heading(const ModelChange& change) {
  return change.removes_shift && change.shift != 1 ? "Change, without the shift" : "Change";
}

void add_layers(const ModelChange& change, Document& document) {
  Table table{"By layer",
              {"Layer", "Kind", "Before", "After", change_heading(change), "95% interval", "Of its time", "Also"}};
  for (const auto& layer : first_rows(change.layers)) {
    if (is_nil(layer.time.change_ns) && remarks(layer).empty()) continue;
    table.rows.emplace_back(time_cells(layer.name, {clipped(layer.either().kind, max_layer_name_bytes)}, layer.time))
        .push_back({remarks(layer)});
  }
  if (table.rows.size() == max_rows && change.layers.size() > max_rows) {
    table.title +=
        fmt::format(": the {} largest changes of {}", max_rows, count_text(static_cast<double>(change.layers.size())));
  }
  if (!table.rows.empty()) document.add_section(std::move(table), 3);
  std::vector<std::string> lists;
  const auto list = [&](const char* title, auto&& is_listed) {
    std::vector<std::string> names;
    double count = 0;
    for (const auto& layer : change.layers) {
      if (is_listed(layer) && ++count <= max_rows) names.push_back(clipped_path(layer.name, max_layer_name_bytes));
    }
    if (count > 0)
      lists.push_back(fmt::format("{} {}: {}{}", counted(count, "layer"), title, fmt::join(names, ", "),
                                  count > max_rows ? ", …" : "."));
  };
  list("added", [](const LayerChange& layer) { return !layer.layers[before]; });
  list("removed", [](const LayerChange& layer) { return !layer.layers[after]; });
  list("with other flops, bytes or kernels",
       [](const LayerChange& layer) { return layer.layers[before] && layer.layers[after] && !remarks(layer).empty(); });
  if (!lists.empty()) document.add_list(lists);
}

void add_kinds(const ModelChange& change, Document& document) {
  Table table{"By kind of layer",
              {"Kind", "Layers", "Before", "After", change_heading(change), "95% interval", "Of its time"}};
  for (const auto& [name, layers, time] : first_rows(change.kinds)) {
    if (is_nil(time.change_ns) && layers[before] == layers[after]) continue;
    const Sides<std::string> counts{count_text(layers[before]), count_text(layers[after])};
    table.rows.push_back(
        time_cells(name, Cell::figure(layers[before] == layers[after] ? counts[after] : arrow(counts)), time));
  }
  if (!table.rows.empty()) document.add_section(std::move(table), 3);
}

void add_kernels(const ModelChange& change, Document& document) {
  Table table{"Kernels that run more or less often", {"Kernel", "Runs a step", "Time"}};
  for (const auto& [name, calls, duration_ns] : first_rows(change.kernels)) {
    table.rows.push_back({{clipped(name, max_layer_name_bytes)},
                          Cell::figure(arrow({count_text(calls[before]), count_text(calls[after])})),
                          Cell::figure(times_text(duration_ns))});
  }
  if (!table.rows.empty()) document.add_section(std::move(table), 3);
}

std::string verdict_text(const ModelChange& change) {
  constexpr double notable_shift = 0.02;
  const bool is_shifted = change.removes_shift && std::abs(change.shift.value_or(1) - 1) >= notable_shift;
  const std::string shift =
      is_shifted ? fmt::format("a uniform shift of {}", signed_percent(change.shift.value_or(1) - 1)) : "";
  if (change.verdict == Verdict::unchanged)
    return is_shifted ? "no change beyond the noise and " + shift : "no change beyond the noise";
  if (change.verdict == Verdict::unclear)
    return "hardly any layer takes longer; either most got faster, or the machine did";
  if (!change.judged().share()) return "more time, where it took none";
  return fmt::format("{:.1f}% {}{}", 100 * std::abs(change.judged().share().value_or(0)),
                     change.verdict == Verdict::slower ? "more time" : "less time",
                     is_shifted ? ", apart from " + shift : "");
}

std::vector<std::string> summary_lines(const Comparison& comparison, const ModelChange& change) {
  const TimeChange& step = change.step;
  std::vector<std::string> lines;
  if (change.bare)
    lines.push_back(
        fmt::format("Bare steps: {}, {}.", times_text(change.bare->duration_ns), change_text(*change.bare)));
  const char* subject = change.bare ? "As profiled" : "A step";
  if (change.removes_shift) {
    lines.push_back(fmt::format("{}: {}, {}.", subject, times_text(step.duration_ns),
                                signed_percent(share_of(step.duration_ns[after], step.duration_ns[before]) - 1)));
    lines.push_back(fmt::format("Uniform shift: {}, that of the median layer. It is taken out of every change below.",
                                signed_percent(change.shift.value_or(1) - 1)));
    lines.push_back(fmt::format("Without it: {}.", change_text(step)));
  } else {
    lines.push_back(fmt::format("{}: {}, {}.", subject, times_text(step.duration_ns), change_text(step)));
    if (change.shift)
      lines.push_back(fmt::format("That includes a uniform shift of {}.", signed_percent(*change.shift - 1)));
  }
  std::vector<std::string> work;
  add_work(change.work, work);
  if (!work.empty()) lines.push_back(fmt::format("Work: {}.", fmt::join(work, "; ")));
  if (comparison.fail_above) {
    const bool is_large = change.judged().share() > comparison.fail_above;
    lines.push_back(fmt::format("The gate of {:g}% {}.", 100 * *comparison.fail_above,
                                change.fails ? "fails"
                                : change.verdict == Verdict::unclear
                                    ? "passes, since layers grew by under 1% of the step in all"
                                : is_large ? "passes, since this could be noise"
                                           : "passes"));
  }
  return lines;
}

}  // namespace

void write_markdown(const Comparison& comparison, std::ostream& out) {
  // A reader who stops at the verdict must know what it leaves out.
  constexpr auto omissions =
      std::to_array<std::string_view>({"models_unmatched", "stalls_differ", "mix_differs", "program_failed"});
  std::vector<Bullet> leading;
  std::vector<Bullet> caveats;
  for (const auto& note : comparison.notes)
    (std::ranges::count(omissions, note.code) > 0 ? leading : caveats).push_back({"Warning: " + note.message});
  Document document;
  if (!leading.empty()) document.add(std::move(leading));
  for (const auto& change : comparison.models) {
    document.add(
        Heading{2, fmt::format("{}{}: {}", change.fails ? "Regression in " : "",
                               clipped(change.model(after).label, max_layer_name_bytes), verdict_text(change))});
    document.add_list(summary_lines(comparison, change));
    // Of many models, those that changed are enough.
    if (change.verdict == Verdict::unchanged && comparison.models.size() > 2) continue;
    add_layers(change, document);
    add_kinds(change, document);
    add_kernels(change, document);
  }
  caveats.push_back({fmt::format("Before: {}", comparison.names[before])});
  caveats.push_back({fmt::format("After: {}", comparison.names[after])});
  caveats.push_back({comparison.rounds > 0
                         ? fmt::format("Means of {} rounds, in which the two took turns.", comparison.rounds)
                         : "Two stored runs cannot tell a slower machine from a change to most layers. `layerprof diff "
                           "--run A --run B` can.",
                     true});
  document.add(Heading{2, "How far to trust this"});
  document.add(std::move(caveats));
  write_markdown(document, out);
}

}  // namespace layerprof
