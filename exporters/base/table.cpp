#include "exporters/base/table.h"

#include <cctype>

#include "layerprof/base/text.h"

namespace layerprof {
namespace {

constexpr std::string_view unknown_text = "n/a";

std::string csv_field(const Cell& cell) {
  std::string text = printable(cell.text);
  // A spreadsheet would run text that starts with one of these characters as a formula.
  const auto first = text.find_first_not_of(' ');
  if (!cell.is_figure && first != std::string::npos &&
      std::string_view("=+-@").find(text[first]) != std::string::npos) {
    text.insert(0, "'");
  }
  if (text.find_first_of("\",;") == std::string::npos) return text;
  std::string quoted = "\"";
  for (const char c : text) quoted.append(c == '"' ? 2 : 1, c);
  return quoted + '"';
}

bool is_markdown_syntax(char c, char previous, bool starts_text) {
  // An underscore that follows a letter or digit cannot start emphasis, and most names are full of such underscores.
  if (c == '_') return std::isalnum(static_cast<unsigned char>(previous)) == 0;
  if (c == '#' || c == '-' || c == '+') return starts_text;
  return std::string_view("\\`*[]|~$").find(c) != std::string_view::npos;
}

}  // namespace

Cell Cell::words(std::string_view text) { return {std::string(text.empty() ? unknown_text : text)}; }

Cell Cell::decimal(std::optional<double> value) {
  return figure(value ? fmt::format("{:.2f}", *value) : std::string(unknown_text));
}

Cell Cell::whole(std::optional<double> value) {
  return figure(value ? fmt::format("{:.0f}", std::round(*value)) : std::string(unknown_text));
}

Cell Cell::micros(std::optional<double> ns) { return decimal(ns ? std::optional(*ns / 1e3) : std::nullopt); }

Cell Cell::percent(std::optional<double> part, std::optional<double> whole) {
  return decimal(part && whole && *whole > 0 ? std::optional(100 * *part / *whole) : std::nullopt);
}

Cell Cell::flag(std::optional<bool> value) {
  return {.text = words(!value ? "" : *value ? "true" : "false").text, .is_flag = true};
}

std::string markdown_text(std::string_view text) {
  std::string escaped;
  char previous = ' ';
  for (const char c : printable(text)) {
    if (is_markdown_syntax(c, previous, escaped.empty())) escaped += '\\';
    escaped += c == '<' ? "&lt;" : c == '>' ? "&gt;" : c == '&' ? "&amp;" : std::string_view(&c, 1);
    previous = c;
  }
  return escaped;
}

void write_markdown(const Table& table, std::ostream& out) {
  for (const auto& column : table.columns) out << "| " << markdown_text(column) << ' ';
  out << "|\n";
  for (std::size_t column = 0; column < table.columns.size(); ++column) {
    out << (table.has_figures(column) ? "|--:" : "|---");
  }
  out << "|\n";
  for (const auto& row : table.rows) {
    for (const auto& cell : row) {
      out << "| ";
      for (int level = 0; level < cell.indent; ++level) out << "· ";
      out << (cell.is_figure ? cell.text : markdown_text(cell.text)) << ' ';
    }
    out << "|\n";
  }
}

void write_csv(const Table& table, std::ostream& out) {
  const auto write_row = [&](const std::vector<Cell>& row) {
    for (const auto& cell : row) out << (&cell == &row.front() ? "" : ",") << csv_field(cell);
    out << '\n';
  };
  std::vector<Cell> header;
  for (const auto& column : table.columns) header.push_back({column});
  write_row(header);
  std::ranges::for_each(table.rows, write_row);
}

}  // namespace layerprof
