// Reads the binary files that a run wrote into its recording folder.
//
// The reader checks everything that it reads, and may be used while the run is still writing. The functions keep no
// shared state, so any thread may call them. An EventSource holds only paths and headers, and reads the files anew on
// each call.
#pragma once

#include <filesystem>
#include <map>
#include <optional>

#include "collectors/recording/format/format.h"
#include "layerprof/events/event.h"

namespace layerprof::recording {

struct RecordingFile {
  std::filesystem::path path;
  FileHeader header;
};

// Throws Error if a file in the folder is from a newer layerprof.
std::vector<RecordingFile> files_of_run(const std::filesystem::path& folder, std::uint64_t run);

// Returns nothing unless the file starts with the header of a recording.
std::optional<FileHeader> read_header(const std::filesystem::path& file);

// Passes the events of one file to `sink`. The header names the first thread, and a Thread event names each later
// thread.
void read_file_events(const std::filesystem::path& file, const FileHeader& header, const EventSink& sink);

// Passes the events of a file of skip counts to `sink`, including those that are marked SkipCount::only_requested.
void read_skip_counts(const RecordingFile& file, const EventSink& sink);

// Returns the note that explains a FileHeader::stop_errno to the user.
Note loss_note(int error);

// Holds what one `layerprof run` process recorded. All but the events come from the launcher's own file.
struct Launcher {
  std::uint64_t run = 0;
  std::map<std::string, std::string> facts;
  std::vector<Peaks> peaks;
  Options options;
  std::vector<Note> notes;
  EventSource events;

  std::string fact(const std::string& key) const { return facts.contains(key) ? facts.at(key) : ""; }
};

// Returns the launchers of all runs in the folder, without their events.
std::vector<Launcher> launchers_in(const std::filesystem::path& folder);

// Returns the launchers of the newest job in `folder`, ordered by rank; most jobs have one. Each launcher has the
// events that were written at the time of this call, starting with those of its own file. A damaged file gives the
// events before the damage, and then a Note. Throws Error if no file can be read, or if a file is from a newer
// layerprof.
std::vector<Launcher> open_job(const std::filesystem::path& folder);

// Returns the events of the first launcher that open_job() finds.
EventSource open_recording(const std::filesystem::path& folder);

}  // namespace layerprof::recording
