#include "collectors/recording/offline/reader.h"

#include <fmt/format.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <tuple>
#include <vector>

#include "collectors/recording/offline/event_json.h"
#include "collectors/recording/offline/record_decoder.h"
#include "collectors/recording/writer/buffer_requests.h"
#include "collectors/recording/writer/skip_counts.h"
#include "layerprof/base/error.h"
#include "layerprof/events/note_codes.h"

namespace layerprof::recording {
namespace {

namespace fs = std::filesystem;

// Splits a file into records, and verifies the check byte of each.
class RecordStream {
 public:
  explicit RecordStream(const RecordingFile& file) : end_(file.header.length) {
    if (!in_.open(file.path, std::ios::in | std::ios::binary)) throw Error(std::strerror(errno));
    if (end_ < offset_) throw Error("its header is damaged");
    in_.pubseekpos(sizeof(FileHeader));
  }

  std::uint64_t offset() const { return offset_; }

  // The result is valid until the next call.
  std::optional<std::string_view> next() {
    if (offset_ >= end_) return std::nullopt;
    std::uint64_t size = 0;
    for (unsigned shift = 0, byte = 0x80; byte >= 0x80; shift += 7) {
      byte = next_byte();
      size |= std::uint64_t{byte & 0x7FU} << shift;
      if (shift > 21 || size > max_record_bytes) throw Error("a record's length is damaged");
    }
    record_.resize(size);
    for (auto& byte : record_) byte = static_cast<char>(next_byte());
    if (static_cast<char>(next_byte()) != check_.add(record_)) throw Error("a record fails its check");
    return record_;
  }

 private:
  std::uint8_t next_byte() {
    const auto byte = in_.sbumpc();
    if (byte == EOF || offset_++ >= end_) throw Error("it is cut short");
    return static_cast<std::uint8_t>(byte);
  }

  std::filebuf in_;
  std::uint64_t offset_ = sizeof(FileHeader);
  std::uint64_t end_;
  std::string record_;
  RunningCheck check_;
};

Note damage_note(const fs::path& path, std::string_view cause) {
  return {note_codes::recording_damaged,
          fmt::format("{} could not be read to its end: {}. The report has the steps before that point.",
                      path.filename().string(), cause)};
}

// `serial` counts the Thread events so far. It tells apart threads to which the system gave the same id.
void read_events(const RecordingFile& file, const EventSink& sink, std::int64_t& serial) {
  if (file.header.tid == skip_counts_tid && file.header.version >= 6) {
    return read_skip_counts(file, [&](const Event& event) {
      const auto* skipped = std::get_if<Skipped>(&event);
      if (!skipped || (skipped->kind & SkipCount::only_requested) == 0) sink(event);
    });
  }
  std::optional<RecordStream> records;
  RecordDecoder decoder;
  for (;;) {
    std::optional<Event> event;
    try {
      if (!records) records.emplace(file);
      const auto record = records->next();
      if (!record) break;
      event = decoder.decode(*record);
    } catch (const Error& error) {
      sink(damage_note(file.path, fmt::format("{} at byte {}", error.what(), records ? records->offset() : 0)));
      break;
    }
    if (!event) continue;
    if (auto* thread = std::get_if<Thread>(&*event)) *thread = {file.header.pid, thread->tid, serial++};
    sink(*event);
  }
  if (file.header.stop_errno != 0) sink(loss_note(file.header.stop_errno));
}

// Returns advice for an errno of the system, with a leading space, or an empty string.
std::string_view remedy_for(int error) {
  switch (error) {
    case ENOSPC:
    case EDQUOT:
      return " Use -o to choose a folder with more free space.";
    case EMFILE:
      return " Raise `ulimit -n`.";
    case EFBIG:
      return " Raise `ulimit -f`.";
    case ENOENT:
      return " The output folder, or a file in it, was moved or removed during the run.";
    case EACCES:
    case EPERM:
    case EROFS:
      return " Use -o to choose a folder that stays writable during the whole run.";
    default:
      return "";
  }
}

// Before format 7, a process that was killed while it created its file left only zeros. Such a file has lost no events.
bool was_never_written(const fs::path& path) {
  std::ifstream in(path, std::ios::binary);
  std::array<char, 2 * sizeof(FileHeader)> start{};
  return in.read(start.data(), start.size()) && std::all_of(start.begin(), start.end(), [](char c) { return c == 0; });
}

EventSource source_of(std::vector<RecordingFile> files, std::vector<Note> notes, bool is_unfinished) {
  if (is_unfinished) {
    notes.push_back(
        {note_codes::run_unfinished,
         "This report covers only the run so far: the run has not ended, or layerprof was killed, or the disk is full. "
         "ONNX Runtime's nodes and the totals of counters are added only when a run ends."});
  }
  return [files = std::move(files), notes = std::move(notes)](const EventSink& sink) {
    std::int64_t serial = 0;
    for (const auto& file : files) {
      sink(Thread{file.header.pid, std::max(file.header.tid, 0), serial++});
      read_events(file, sink, serial);
    }
    for (const auto& note : notes) sink(note);
  };
}

struct FolderContents {
  std::vector<RecordingFile> files;  // The launcher's file of the newest run comes first.
  std::vector<fs::path> unreadable;
};

FolderContents list_recording_files(const fs::path& folder) {
  FolderContents contents;
  for (const auto& entry : fs::directory_iterator(folder)) {
    if (entry.path().extension() != file_extension || !entry.is_regular_file()) continue;
    if (const auto header = read_header(entry.path())) {
      if (!is_known_version(header->version)) {
        throw Error(fmt::format("{}: {}", entry.path().string(), UnknownVersion(header->version).what()));
      }
      contents.files.push_back({entry.path(), *header});
    } else if (!was_never_written(entry.path()) && fs::exists(entry.path())) {
      contents.unreadable.push_back(entry.path());
    }
  }
  // The folder may hold several runs, because child processes that outlived an earlier run may have left files.
  std::sort(contents.files.begin(), contents.files.end(), [](const RecordingFile& a, const RecordingFile& b) {
    return std::tuple(a.header.pid != 0, b.header.run, a.header.pid, a.header.tid, a.path) <
           std::tuple(b.header.pid != 0, a.header.run, b.header.pid, b.header.tid, b.path);
  });
  std::sort(contents.unreadable.begin(), contents.unreadable.end());
  return contents;
}

// Returns the launcher of `run` and the other launchers of the same job, ordered by rank.
std::vector<Launcher> launchers_of_job(std::vector<Launcher> launchers, std::uint64_t run) {
  const auto own = std::ranges::find(launchers, run, &Launcher::run);
  const std::string job = own == launchers.end() ? "" : own->fact("job");
  if (own == launchers.end()) launchers.push_back({run});
  std::erase_if(launchers,
                [&](const Launcher& each) { return each.run != run && (job.empty() || each.fact("job") != job); });
  // Ranks are strings, so comparing their lengths first sorts them as numbers.
  std::ranges::sort(launchers, {}, [](const Launcher& each) {
    return std::tuple(each.fact("rank").size(), each.fact("rank"), each.run);
  });
  return launchers;
}

}  // namespace

std::optional<FileHeader> read_header(const fs::path& file) {
  std::error_code ignored;
  if (!fs::is_regular_file(file, ignored)) return std::nullopt;
  FileHeader header;
  std::ifstream in(file, std::ios::binary);
  if (!in.read(reinterpret_cast<char*>(&header), sizeof header) || header.signature != magic) return std::nullopt;
  return header;
}

void read_skip_counts(const RecordingFile& file, const EventSink& sink) {
  std::ifstream in(file.path, std::ios::binary);
  in.seekg(sizeof(FileHeader));
  for (auto offset = sizeof(FileHeader); offset < file.header.length; offset += sizeof(SkipCount)) {
    std::array<SkipCount, sizeof(PendingRequests) / sizeof(SkipCount)> counts;
    const SkipCount& count = counts.front();
    in.read(reinterpret_cast<char*>(counts.data()), sizeof count);
    const bool is_requests = count.kind == PendingRequests::marker;
    if (is_requests) {
      in.read(reinterpret_cast<char*>(&counts[1]), sizeof counts - sizeof count);
      offset += sizeof counts - sizeof count;
    }
    if (!in || (!is_requests && std::max(count.steps, count.total_ns) > max_time_ns))
      return sink(damage_note(file.path, "a count is cut short or out of range"));
    if (is_requests) {
      if (const auto request = latest_request_in(std::bit_cast<PendingRequests>(counts))) sink(*request);
    } else if (count.steps > 0) {
      sink(Skipped{count.kind, 0, static_cast<std::int64_t>(count.steps), static_cast<std::int64_t>(count.total_ns)});
    }
  }
}

void read_file_events(const fs::path& file, const FileHeader& header, const EventSink& sink) {
  std::int64_t serial = 0;
  read_events({file, header}, sink, serial);
}

Note loss_note(int error) {
  constexpr const char* code = note_codes::recording_stopped;
  switch (error) {
    case over_budget_errno:
      return {code,
              "Recording stopped because it reached its size limit. Subsampling could not prevent that, since one step "
              "was very long or there were very many processes. Raise --max-size."};
    case no_buffer_errno:
      return {code,
              "Some threads stopped recording because layerprof had no free buffer for them, so their later steps are "
              "missing. Either the output folder's disk was too slow, or over 4,000 threads recorded at once."};
    case truncated_errno:
      return {code,
              "Another process cut a file of the recording short during the run, so steps of that file are missing."};
    default:
      return {code, fmt::format("Recording stopped early ({}), so later steps are missing. The program kept running.{}",
                                std::strerror(error), remedy_for(error))};
  }
}

std::vector<Launcher> launchers_in(const fs::path& folder) {
  std::vector<Launcher> launchers;
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(folder, ignored)) {
    const auto header =
        entry.path().filename().string().ends_with("-0-0.lpr") ? read_header(entry.path()) : std::nullopt;
    if (!header || !is_known_version(header->version)) continue;
    Launcher& launcher = launchers.emplace_back(Launcher{header->run});
    read_file_events(entry.path(), *header, [&](const Event& event) {
      if (const auto* fact = std::get_if<Fact>(&event)) launcher.facts[fact->key] = fact->value;
      if (const auto* peaks = std::get_if<Peaks>(&event)) launcher.peaks.push_back(*peaks);
      if (const auto* options = std::get_if<Options>(&event)) launcher.options = *options;
      if (const auto* note = std::get_if<Note>(&event)) launcher.notes.push_back(*note);
    });
  }
  return launchers;
}

std::vector<RecordingFile> files_of_run(const fs::path& folder, std::uint64_t run) {
  auto files = list_recording_files(folder).files;
  std::erase_if(files, [&](const RecordingFile& file) { return file.header.run != run; });
  return files;
}

EventSource open_recording(const fs::path& folder) { return open_job(folder).front().events; }

std::vector<Launcher> open_job(const fs::path& folder) {
  // The launchers' files are read first. If one says that its run has ended, the run's other files are then complete.
  auto launchers = launchers_in(folder);
  for (const auto& launcher : launchers) {
    if (!launcher.facts.contains("ended")) request_save(launcher.run);
  }
  auto [files, unreadable] = list_recording_files(folder);
  if (files.empty()) {
    throw Error(fmt::format("{}: holds no readable recording; make one with `layerprof run`", folder.string()));
  }
  launchers = launchers_of_job(std::move(launchers), files.front().header.run);

  std::map<std::uint64_t, std::vector<RecordingFile>> by_run;
  for (auto& file : files) by_run[file.header.run].push_back(std::move(file));
  std::vector<Note> notes;
  if (by_run.size() > launchers.size())
    notes.push_back({note_codes::other_run, "The folder also holds files from another run. The report ignores them."});
  for (const auto& path : unreadable) notes.push_back(damage_note(path, "it has no header"));
  if (const auto size = launchers.front().fact("ranks"); !size.empty() && size != std::to_string(launchers.size())) {
    notes.push_back(
        {note_codes::ranks_missing,
         fmt::format("Only {} of the job's {} ranks recorded here. Give -o a folder that all its machines share.",
                     launchers.size(), size)});
  }
  for (auto& launcher : launchers) {
    launcher.events = source_of(std::move(by_run[launcher.run]), notes,
                                launcher.facts.contains("machine") && !launcher.facts.contains("ended"));
  }
  return launchers;
}

}  // namespace layerprof::recording
