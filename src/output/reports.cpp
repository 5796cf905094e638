#include "src/output/reports.h"

#include <iostream>

#include "exporters/export.h"
#include "layerprof/base/text.h"
#include "src/output/linked_files.h"

namespace layerprof {

void write_reports(const Profile& profile, const OutputFolder& folder, const std::filesystem::path& given_path) {
  write_terminal_summary(profile, std::cerr);
  const auto& path = folder.path();
  // On a disk that is nearly full, the Markdown is written first, and again once the files that it links to exist.
  const auto write_markdown = [&](const LinkedFiles& files) {
    write_file(path / markdown_file, [&](std::ostream& out) { write_markdown_report(profile, files, out); });
  };
  write_markdown({});
  write_file(path / json_file, [&](std::ostream& out) { write_json(profile, out); });
  write_file(path / folded_file, [&](std::ostream& out) { write_folded(profile, out); });
  if (!profile.frames.empty()) folder.write_stacks_file([&](std::ostream& out) { write_folded_stacks(profile, out); });
  std::cerr << "Report: " << printable((given_path / markdown_file).string()) << '\n';
  write_markdown(write_linked_files(profile, path));
  if (write_signed_file(path / html_file, [&](std::ostream& out) { write_html_report(profile, out); }))
    std::cerr << "In a browser: " << printable((given_path / html_file).string()) << '\n';
}

}  // namespace layerprof
