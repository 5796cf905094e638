// Declares a table of formatted cells, and its Markdown and CSV writers.
#pragma once

#include <optional>
#include <ostream>
#include <string>
#include <string_view>
#include <vector>

namespace layerprof {

struct Cell {
  std::string text;        // Each writer escapes this text.
  bool is_figure = false;  // The cell holds a number, which is aligned to the right and needs no escaping.
  int indent = 0;
  bool is_flag = false;  // The text is "true" or "false", or is unknown.

  // These functions give "n/a" for an unknown value or an empty text.
  static Cell words(std::string_view text);
  static Cell figure(std::string text) { return {std::move(text), true}; }
  static Cell decimal(std::optional<double> value);
  static Cell whole(std::optional<double> value);
  static Cell micros(std::optional<double> ns);
  static Cell percent(std::optional<double> part, std::optional<double> whole);
  static Cell flag(std::optional<bool> value);
};

struct Table {
  std::string title;
  std::vector<std::string> columns;
  std::vector<std::vector<Cell>> rows;

  bool has_figures(std::size_t column) const { return !rows.empty() && rows.front()[column].is_figure; }
};

// Escapes untrusted text, so that Markdown shows it literally and on one line.
std::string markdown_text(std::string_view text);

// Neither function writes the table's title.
void write_markdown(const Table& table, std::ostream& out);
void write_csv(const Table& table, std::ostream& out);

}  // namespace layerprof
