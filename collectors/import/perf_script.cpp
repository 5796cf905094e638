// The text of `perf script`, and folded stacks.
#include "layerprof/error.h"
#include "layerprof/text.h"
#include "readers.h"
#include "words.h"

namespace layerprof::importing {
namespace {

constexpr std::string_view hex_digits = "0123456789abcdefABCDEF";

struct PrintedFrame {
  std::string function;
  std::string library;
};

// "7f3a12 k<(Mode)0>::run+0x8 (/opt/my app/l.so (deleted))"
std::optional<PrintedFrame> frame_in(std::string_view line) {
  line = trimmed(line);
  const auto gap = line.find_first_not_of(hex_digits);
  if (line.empty() || (gap != nowhere && !contains(blanks, line.substr(gap, 1)))) return std::nullopt;
  auto function = trimmed(line.substr(std::min(gap, line.size())));
  std::string_view file;
  // A function's parameters come with no space before them, and what is in a file's name is balanced.
  for (std::size_t at = function.size(), depth = 0; function.ends_with(')') && at-- > 0;) {
    depth += function[at] == ')' ? 1 : function[at] == '(' ? -1 : 0;
    if (depth > 0) continue;
    if (at == 0 || function[at - 1] == ' ') {
      file = function.substr(at + 1, function.size() - at - 2);
      function = trimmed(function.substr(0, at));
    }
    break;
  }
  if (const auto offset = function.rfind("+0x");
      offset != nowhere && function.find_first_not_of(hex_digits, offset + 3) == nowhere)
    function = function.substr(0, offset);
  file = file.substr(0, file.rfind(" (deleted)"));
  file.remove_prefix(file.rfind('/') + 1);
  const bool in_kernel = file.starts_with("[kernel.") || file.starts_with("vmlinux") || contains(file, ".ko") ||
                         (file.starts_with('[') && file != "[unknown]" && gap == 16 && line.starts_with("ffff"));
  return PrintedFrame{std::string(function == "[unknown]" ? "" : function),
                      std::string(in_kernel                                  ? kernel_library
                                  : file == "[unknown]" || file == "inlined" ? ""
                                                                             : file)};
}

struct SampleHeader {
  std::string command;
  std::string event = "samples";
  double period = 1;
  std::optional<PrintedFrame> frame;
};

// "command [pid[/tid]] [[cpu]] [time:] [period] [event:] [frame]", where a command may have spaces and numbers.
std::optional<SampleHeader> header_in(std::string_view line) {
  const auto words = words_in(line);
  const auto is_made_of = [&](std::size_t at, std::string_view letters) {
    return words[at].find_first_not_of(letters) == nowhere;
  };
  auto at = static_cast<std::size_t>(std::ranges::find_if(words, [](auto word) { return word.ends_with(':'); }) -
                                     words.begin());
  if (at == 0 || at == words.size()) return std::nullopt;
  SampleHeader header;
  const bool has_time = is_made_of(at, "0123456789.:");
  auto command_end = at;
  // Without a time, one number before the event is the process, and the second of two is the period.
  if (!has_time && at > 2 && is_digits(words[at - 1]) && is_made_of(at - 2, "0123456789/-[]"))
    header.period = number_in(words[--command_end]).value_or(1);
  if (command_end > 1 && words[command_end - 1].starts_with('[') && is_made_of(command_end - 1, "0123456789[]-"))
    --command_end;
  if (command_end > 1 && is_made_of(command_end - 1, "0123456789/-")) --command_end;
  header.command = trimmed({line.data(), words[command_end].data()});
  if (has_time && ++at < words.size() && is_digits(words[at]) &&
      (at + 1 == words.size() || words[at + 1].ends_with(':')))
    header.period = number_in(words[at++]).value_or(1);
  if (at < words.size() && words[at].ends_with(':')) {
    auto event = trimmed(words[at++], ":");
    // Modifiers, as in cycles:uppp.
    if (const auto colon = event.rfind(':');
        colon != nowhere && event.find_first_not_of("ukhIGHpPSDWeb", colon + 1) == nowhere)
      event = event.substr(0, colon);
    header.event = event;
  }
  header.period = std::min(header.period, 1e19);
  if (at < words.size()) header.frame = frame_in({words[at].data(), line.end()});
  return header;
}

// A frame with a colon at the end of a word, as in Java and Python, is told from a header by its tab or its long
// address.
std::optional<SampleHeader> starts_sample(std::string_view line) {
  const auto text = trimmed(line);
  const auto address = text.find_first_not_of(hex_digits);
  if (line.starts_with('\t') || text.starts_with('#') || (address >= 12 && frame_in(text))) return std::nullopt;
  return header_in(line);
}

std::optional<double> weight_in(std::string_view line) {
  line = trimmed(line);
  const auto gap = line.find_last_of(blanks);
  const auto weight = gap == nowhere || line.starts_with('#') ? std::nullopt : number_in(line.substr(gap + 1));
  return weight >= 0 && weight < 1e19 ? weight : std::nullopt;
}

void note_unread(double lines, std::size_t first, Gathered& into) {
  if (lines > 0)
    into.notes.push_back({"input_damaged", fmt::format("Left out: {} of no known form, the first being line {}.",
                                                       counted(lines, "line"), first)});
}

std::vector<std::string_view> first_lines(std::string_view text) {
  constexpr std::size_t enough_bytes = std::size_t{1} << 20U;
  auto lines = words_in(text.substr(0, enough_bytes), "\r\n");
  if (text.size() > enough_bytes && lines.size() > 1) lines.pop_back();
  std::erase_if(lines, [](auto line) { return trimmed(line).empty() || line.starts_with('#'); });
  return lines;
}

}  // namespace

bool is_perf_script(std::string_view text) {
  const auto lines = first_lines(text);
  std::size_t samples = 0;
  std::size_t others = 0;
  for (std::size_t at = 0; at < lines.size(); ++at) {
    const auto header = starts_sample(lines[at]);
    const auto is_frame = [&](std::size_t line) {
      return line < lines.size() && trimmed(lines[line]).ends_with(')') && frame_in(lines[line]);
    };
    samples += header && ((header->frame && trimmed(lines[at]).ends_with(')')) || is_frame(at + 1)) ? 1 : 0;
    others += header || frame_in(lines[at]) ? 0 : 1;
  }
  return samples > 0 && others <= std::max<std::size_t>(lines.size() / 2, 5);
}

void read_perf_script(Input& input, Gathered& into) {
  std::optional<SampleHeader> header;
  std::vector<PrintedFrame> frames;  // the innermost first
  const auto end_sample = [&] {
    if (!header) return;
    if (frames.empty() && header->frame) frames.push_back(*header->frame);
    auto frame = into.stacks.frame(0, header->command, "");
    // Past the limit, it is the outermost callers that are left out.
    for (auto at = std::min(frames.size(), max_stack_depth - 1); at-- > 0;)
      frame = into.stacks.frame(frame, frames[at].function, frames[at].library);
    into.stacks.add(header->event, frame, 1, header->period);
    frames.clear();
  };
  double unread = 0;
  std::size_t first_unread = 0;
  while (const auto line = input.line()) {
    if (trimmed(*line).empty() || line->starts_with('#')) continue;
    if (auto next = starts_sample(*line)) {
      end_sample();
      // A line of a banner may have a colon too, and has neither a frame nor figures.
      header = next->frame || line->find_first_of("0123456789") != nowhere || trimmed(*line).ends_with(':')
                   ? std::move(next)
                   : std::nullopt;
    } else if (auto frame = header ? frame_in(*line) : std::nullopt) {
      frames.push_back(std::move(*frame));
    } else if (header && !line->starts_with("  ") && unread++ == 0) {  // indented ones are lines of source
      first_unread = input.line_number();
    }
  }
  end_sample();
  note_unread(unread, first_unread, into);
}

bool is_folded(std::string_view text) {
  const auto lines = first_lines(text);
  const auto first = std::ranges::find_if(lines, [](auto line) { return weight_in(line) && contains(line, ";"); });
  const auto weighed = std::ranges::count_if(lines, [](auto line) { return weight_in(line).has_value(); });
  if (first == lines.end())
    return weighed > 0 &&
           std::ranges::all_of(lines, [](auto line) { return weight_in(line) && words_in(line).size() == 2; });
  return 10 * (std::ssize(lines) - weighed) <= std::max<std::ptrdiff_t>(std::ssize(lines), 50);
}

void read_folded(Input& input, Gathered& into) {
  double unread = 0;
  std::size_t first_unread = 0;
  bool has_begun = false;
  while (const auto whole = input.line()) {
    const auto line = trimmed(*whole);
    const auto weight = weight_in(line);
    if (!weight && has_begun && !line.empty() && !line.starts_with('#') && unread++ == 0)
      first_unread = input.line_number();
    if (!weight) continue;
    has_begun = true;
    std::int64_t frame = 0;
    for (auto name : words_in(trimmed(line.substr(0, line.find_last_of(blanks))), ";")) {
      const bool in_kernel = name.ends_with("_[k]");
      if (in_kernel) name.remove_suffix(4);
      frame = into.stacks.frame(frame, name, in_kernel ? kernel_library : "");
    }
    into.stacks.add("weight", frame == 0 ? into.stacks.frame(0, "", "") : frame, 0, *weight);
  }
  note_unread(unread, first_unread, into);
}

}  // namespace layerprof::importing
