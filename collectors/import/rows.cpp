#include "rows.h"

#include <fmt/format.h>

#include <cctype>

#include "layerprof/error.h"
#include "words.h"

namespace layerprof::importing {
namespace {

using Cells = std::vector<std::string>;

Cells markdown_cells(std::string_view line) {
  line = trimmed(line);
  Cells cells(1);
  for (std::size_t at = line.starts_with('|') ? 1 : 0; at < line.size(); ++at) {
    const bool is_escape =
        line[at] == '\\' && at + 1 < line.size() && std::ispunct(static_cast<unsigned char>(line[at + 1])) != 0;
    if (line[at] == '|') {
      cells.emplace_back();
    } else {
      cells.back() += line[at += is_escape ? 1 : 0];
    }
  }
  if (cells.size() > 1 && cells.back().empty()) cells.pop_back();
  return cells;
}

Cells csv_cells(std::string_view line, char separator) {
  Cells cells(1);
  bool is_quoted = false;
  for (std::size_t at = 0; at < line.size(); ++at) {
    if (line[at] == '"' && is_quoted && line.substr(at).starts_with("\"\"")) {
      cells.back() += line[++at];
    } else if (line[at] == '"' && (is_quoted || cells.back().find_first_not_of(' ') == nowhere)) {
      is_quoted = !is_quoted;
    } else if (line[at] == separator && !is_quoted) {
      cells.emplace_back();
    } else {
      cells.back() += line[at];
    }
  }
  return cells;
}

Cells cells_in(std::string_view line, char separator) {
  Cells cells = separator == '|' ? markdown_cells(line) : csv_cells(line, separator);
  for (auto& cell : cells) cell = std::string(trimmed(with_plain_spaces(cell)));
  return cells;
}

// Of a line that is the header.
std::optional<char> separator_of(std::string_view line, const Names& names) {
  const std::string lower = lowered(line);
  if (!contains(lower, names.back().substr(0, names.back().find_first_of(" _")))) return std::nullopt;
  for (const char separator : {',', ';', '\t', '|'}) {
    const Cells cells = cells_in(lower, separator);
    if (std::ranges::all_of(names, [&](auto name) { return std::ranges::count(cells, name) > 0; })) return separator;
  }
  return std::nullopt;
}

// Of a number that can be read only one way.
std::optional<char> decimal_mark_of(std::string_view cell) {
  const auto last = cell.find_last_of(".,");
  if (last == nowhere || cell.find_first_not_of("0123456789.,") != nowhere) return std::nullopt;
  const auto first = cell.find_first_of(".,");
  const char other = cell[last] == '.' ? ',' : '.';
  const bool is_grouped = cell.size() - last == 4 && first <= 3 && !cell.starts_with('0');
  if (first == last) return is_grouped ? std::nullopt : std::optional(cell[last]);
  if (cell[first] == other) return cell[last];
  return is_grouped ? std::optional(other) : std::nullopt;  // else an address, such as 127.0.0.1
}

std::vector<std::string_view> lines_in(std::string_view text) { return words_in(text, "\r\n"); }

}  // namespace

bool has_header(std::string_view text, const Names& names) {
  return std::ranges::any_of(lines_in(text), [&](auto line) { return separator_of(line, names).has_value(); });
}

Rows::Rows(Input& input, Names names) : input_(input), names_(std::move(names)) {
  while (header_.empty()) {
    const auto line = input_.line();
    if (!line) throw Error("its header is missing");
    if (const auto separator = separator_of(*line, names_)) header_ = cells_in(lowered(*line), separator_ = *separator);
  }
  for (const auto line : lines_in(input_.peek(max_item_bytes))) {
    if (decimal_mark_) break;
    const Cells cells = cells_in(line, separator_);
    for (std::size_t at = 0; at < std::min(cells.size(), header_.size()) && !decimal_mark_; ++at) {
      if (header_[at] != "cc" && !header_[at].ends_with("name")) decimal_mark_ = decimal_mark_of(cells[at]);
    }
  }
  // Tools write a point, and a spreadsheet that changes it mostly changes the separator too.
  if (!decimal_mark_ && (separator_ == ',' || is_markdown())) decimal_mark_ = '.';
}

bool Rows::next() {
  while (const auto line = input_.line()) {
    std::string row(*line);
    // A cell in quotes may have line ends, but a program's output between the rows may have one quote.
    for (int left = 8; left > 0 && row.starts_with('"') && std::ranges::count(row, '"') % 2 != 0 && !is_markdown();
         --left)
      row.append(" ").append(input_.line().value_or("\""));
    cells_ = cells_in(row, separator_);
    const auto is_filler = [](const std::string& cell) { return cell.find_first_not_of("-:") == nowhere; };
    const auto is_name = [&](const std::string& cell) { return lowered(cell) == names_.back(); };
    if (!std::ranges::all_of(cells_, is_filler) && !std::ranges::any_of(cells_, is_name)) return true;
  }
  return false;
}

std::optional<std::size_t> Rows::column(std::string_view name) const {
  const auto found = std::ranges::find(header_, name);
  return found == header_.end() ? std::nullopt : std::optional<std::size_t>(found - header_.begin());
}

std::string_view Rows::operator[](std::optional<std::size_t> column) const {
  return column && *column < cells_.size() ? std::string_view(cells_[*column]) : "";
}

std::optional<double> Rows::number(std::optional<std::size_t> column) const {
  const std::string_view cell = (*this)[column];
  const auto mark = decimal_mark_of(cell) ? decimal_mark_of(cell) : decimal_mark_;
  std::string plain;
  for (const char c : cell) {
    // Spaces and apostrophes group digits too.
    if (c != (mark == ',' ? '.' : ',') && c != ' ' && c != '\'') plain += c == ',' ? '.' : c;
  }
  const auto value = number_in(plain);
  if (value && !mark && cell.find_first_of(".,") != nowhere) {
    throw Error(fmt::format("line {}: {} could have decimals or thousands; save the file with commas between its cells",
                            line(), cell));
  }
  return value && std::abs(*value) <= 1e30 ? value : std::nullopt;
}

}  // namespace layerprof::importing
