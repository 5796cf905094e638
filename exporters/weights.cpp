#include "weights.h"

#include <span>

#include "layerprof/text.h"

namespace layerprof {

Table weights_table(const Profile& profile) {
  Table table{"Functions",
              {"event", "function_name", "function_library", "function_weight", "function_weight_percentage",
               "inclusive_weight", "inclusive_weight_percentage"}};
  for (const auto& event : profile.sampled) {
    for (const auto& [function, own, inclusive] : event.functions) {
      table.rows.push_back({{event.name},
                            {function.name},
                            Cell::words(function.library),
                            Cell::whole(own),
                            Cell::percent(own, event.weight),
                            Cell::whole(inclusive),
                            Cell::percent(inclusive, event.weight)});
    }
  }
  return table;
}

void write_weights_summary(const SampledEvent& event, std::ostream& out) {
  constexpr std::size_t shown = 15;
  constexpr std::size_t max_name_bytes = 120;
  out << "# " << markdown_text(event.name) << ": " << count_text(event.weight)
      << (event.samples == 0              ? ""
          : event.samples == event.weight ? " samples"
                                          : " in " + counted(event.samples, "sample"))
      << "\n\n";
  Table table{"", {"Function", "Library", "Share", "With what it calls"}};
  for (const auto& [function, own, inclusive] :
       std::span(event.functions).first(std::min(event.functions.size(), shown))) {
    if (own == 0) break;
    table.rows.push_back({{clipped(function.brief, max_name_bytes)},
                          Cell::words(function.library),
                          Cell::figure(percent_text(own, event.weight)),
                          Cell::figure(percent_text(inclusive, event.weight))});
  }
  write_markdown(table, out);
  out << '\n';
}

}  // namespace layerprof
