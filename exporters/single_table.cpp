// Writes one table of a profile as CSV or JSON.
#include <nlohmann/json.hpp>

#include "exporters/export.h"
#include "exporters/tables/tables.h"
#include "layerprof/base/text.h"

namespace layerprof {
namespace {

Table table_named(const Profile& profile, std::string_view name) {
  if (auto table = whole_run_table(profile, name)) return std::move(*table);
  // Without a model, the table still has its row of column titles.
  const Model no_model;
  return model_table(name).build(profile.models.empty() ? no_model : profile.models.front());
}

nlohmann::json value_of(const Cell& cell) {
  if (cell.text == Cell::words("").text) return nullptr;
  auto figure = cell.is_figure || cell.is_flag ? nlohmann::json::parse(cell.text, nullptr, false) : nullptr;
  return figure.is_number() || figure.is_boolean() ? figure : nlohmann::json(printable(cell.text));
}

}  // namespace

void write_csv_table(const Profile& profile, std::string_view name, std::ostream& out) {
  write_csv(table_named(profile, name), out);
}

void write_json_table(const Profile& profile, std::string_view name, std::ostream& out) {
  const Table table = table_named(profile, name);
  auto rows = nlohmann::json::array();
  for (const auto& cells : table.rows) {
    auto& row = rows.emplace_back(nlohmann::json::array());
    for (const Cell& cell : cells) row.push_back(value_of(cell));
  }
  auto columns = nlohmann::json::array();
  for (const auto& column : table.columns) columns.push_back(printable(column));
  out << nlohmann::json{{"columns", columns}, {"rows", rows}} << '\n';
}

}  // namespace layerprof
