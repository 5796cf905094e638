#include <cmath>

#include "aggregators/cost/user_formulas.h"
#include "src/base/progress.h"
#include "src/commands/commands.h"
#include "src/launcher/job_capture.h"
#include "src/output/reports.h"

namespace layerprof {

void capture(const CaptureRequest& request) {
  cost::parse_formulas(request.run.options.formulas);  // A mistake in a formula should be reported before the window.
  JobCapture job(request);
  {
    const InterruptibleWait wait;
    const auto until_ns = job.begin(request.run.detail.window_ns());
    const Progress progress("recording; Ctrl-C ends the window early");
    wait.until(until_ns, [&] { return job.has_job_ended(); });
    job.end(wait);
  }
  write_reports(job.analyse(false), job.folder(), request.run.folder);
}

}  // namespace layerprof
