#include "json_lines.h"

#include <fmt/format.h>

#include <cerrno>
#include <cstring>
#include <fstream>
#include <memory>
#include <vector>

#include "event_json.h"
#include "format.h"
#include "layerprof/error.h"

namespace layerprof::recording {
namespace {

constexpr std::size_t max_lines_above_header = 100;

class Lines {
 public:
  explicit Lines(const std::filesystem::path& file)
      : file_(file.string()), in_(file, std::ios::binary), buffer_(new char[max_record_bytes + 1]) {
    if (!in_) throw Error(fmt::format("{}: {}", file_, std::strerror(errno)));
  }

  // The next line that is not blank; valid until the next call.
  std::optional<std::string_view> next() {
    while (in_.getline(buffer_.get(), max_record_bytes + 1)) {
      ++number_;
      const std::string_view line(buffer_.get(), in_.gcount() - (in_.eof() ? 0 : 1));
      if (line.find_first_not_of(" \t\r") != std::string_view::npos) return line;
    }
    if (!in_.eof()) throw Error(fmt::format("{}: line {} is longer than 16 MiB", file_, number_ + 1));
    return std::nullopt;
  }

  std::size_t number() const { return number_; }
  Error error(std::string_view cause) const { return Error(fmt::format("{}: line {}: {}", file_, number_, cause)); }

 private:
  std::string file_;
  std::ifstream in_;
  std::unique_ptr<char[]> buffer_;  // NOLINT(modernize-avoid-c-arrays): left untouched, so it costs no memory
  std::size_t number_ = 0;
};

void skip_to_header(Lines& lines, const std::filesystem::path& file) {
  for (std::size_t skipped = 0; skipped < max_lines_above_header; ++skipped) {
    const auto line = lines.next();
    if (!line && skipped == 0) throw Error(fmt::format("{}: the file is empty", file.string()));
    if (!line) break;
    try {
      if (!event_from_json(*line)) return;
      break;
    } catch (const UnknownVersion& error) {
      throw lines.error(error.what());
    } catch (const Error&) {
      continue;  // a banner
    }
  }
  throw Error(fmt::format(
      "{}: not a recording; give the folder that `layerprof run` wrote, or UTF-8 JSON lines that start with {}",
      file.string(), json_header()));
}

void play(const std::filesystem::path& file, const EventSink& sink) {
  Lines lines(file);
  skip_to_header(lines, file);
  while (const auto line = lines.next()) {
    std::optional<Event> event;
    try {
      event = event_from_json(*line);
    } catch (const Error& error) {
      const auto number = lines.number();
      const auto placed = lines.error(error.what());
      if (!dynamic_cast<const InvalidJson*>(&error) || lines.next()) throw Error(placed);
      sink(Note{"recording_damaged",
                fmt::format("The last line, {}, is not whole. The steps before it are kept.", number)});
      return;
    }
    if (!event) throw lines.error("a second recording starts here; give one at a time");
    try {
      sink(*event);
    } catch (const Error& error) {
      throw lines.error(error.what());
    }
  }
}

}  // namespace

void write_json_lines(const EventSource& source, std::ostream& out) {
  out << json_header() << '\n';
  source([&](const Event& event) { out << event_to_json(event) << '\n'; });
}

EventSource open_json_lines(const std::filesystem::path& file) {
  if (std::filesystem::is_regular_file(file)) return [file](const EventSink& sink) { play(file, sink); };
  std::vector<Event> events;
  play(file, [&](const Event& event) { events.push_back(event); });
  return [events = std::move(events)](const EventSink& sink) {
    for (const auto& event : events) sink(event);
  };
}

}  // namespace layerprof::recording
