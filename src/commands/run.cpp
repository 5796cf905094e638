#include <iostream>

#include "aggregators/cost/user_formulas.h"
#include "layerprof/base/text.h"
#include "src/commands/commands.h"
#include "src/launcher/recorded_run.h"
#include "src/output/reports.h"

namespace layerprof {

int run(const RunRequest& request, const std::function<void(const std::filesystem::path&)>& inspect) {
  cost::parse_formulas(request.options.formulas);  // A mistake in a formula should be reported before the run.
  RecordedRun recorded(request);
  recorded.record();
  if (inspect) inspect(recorded.folder().recording());
  if (!recorded.is_last()) return recorded.wait_status();
  try {
    std::cerr << '\n';  // The progress line would erase a last line that the program left unfinished.
    write_reports(recorded.analyse(), recorded.folder(), request.folder);
  } catch (const std::exception& error) {
    std::cerr << "layerprof: " << printable(error.what()) << '\n';
  }
  return recorded.wait_status();
}

}  // namespace layerprof
