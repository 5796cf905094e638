#include "exporters/summary/cpu_summary.h"

#include "layerprof/base/text.h"
#include "layerprof/profile/processor_wait.h"

namespace layerprof::summary {

namespace names = counter_names;

std::string counters(const CpuUse& use, double duration_ns) {
  constexpr double notable_share = 0.05;
  const auto cpu_ns = use.counter(names::cpu_time);
  if (!cpu_ns) return "";
  std::string text = duration_text(*cpu_ns) + " of CPU time";
  if (duration_ns > 0) text += fmt::format(" ({} processors busy)", short_number(*cpu_ns / duration_ns));
  if (const auto faults = use.counter(names::faults)) text += ", " + counted(*faults, "page fault");
  if (const auto switches = use.counter(names::switches)) {
    text += fmt::format(", {} context switch{}", count_text(*switches), count_text(*switches) == "1" ? "" : "es");
  }
  if (use.instructions_per_cycle)
    text += fmt::format(", {} instructions per cycle", short_number(*use.instructions_per_cycle));
  if (use.other_threads_ns > notable_share * *cpu_ns) {
    text += fmt::format(". Meanwhile, threads that do no work for the model use {} of CPU time",
                        duration_text(*use.other_threads_ns));
  }
  return text + '.';
}

std::string processor_wait_headline(const Model& model) {
  if (!is_short_of_processors(model)) return "";
  return fmt::format("{} {} of it waiting for a processor", model.unprofiled_ns ? "; as profiled," : ",",
                     duration_text(known_processor_wait_ns(model)));
}

std::string processor_wait(const Model& model) {
  constexpr double notable_share = 0.02;
  const double wait_ns = known_processor_wait_ns(model);
  if (wait_ns <= notable_share * model.duration_ns || model.is_opaque()) return "";
  return fmt::format(
      "For {} of the time, a thread was ready to run but had no processor. The layers' times include "
      "that wait. Throughput, the roofline and the advice use only the other {}.",
      percent_text(wait_ns, model.duration_ns), duration_text(model.duration_ns - wait_ns));
}

std::string counted_work(const CpuUse& use) {
  std::vector<std::string> parts;
  if (const auto flops = use.counter(names::flops)) parts.push_back(scaled_text(*flops, "FLOP"));
  auto bytes = use.counter(names::dram_reads);
  add_known(bytes, use.counter(names::dram_writes));
  if (bytes) parts.push_back(scaled_text(*bytes, "B") + " of DRAM traffic on the whole machine");
  if (const auto estimate = use.counter(names::dram_estimate)) {
    parts.push_back(scaled_text(*estimate, "B") + " read from DRAM (an estimate from cache misses)");
  }
  return parts.empty() ? "" : fmt::format("Counted by the CPU: {}.", fmt::join(parts, " and "));
}

std::string activities(const CpuUse& use) {
  if (!use.samples || use.samples->count == 0) return "";
  return fmt::format("CPU time by activity ({}): {}.", counted(use.samples->count, "sample"),
                     activities_text(use.samples->cpu_ns));
}

std::string hottest_functions(const CpuUse& use, std::size_t count) {
  constexpr std::size_t max_name_bytes = 90;
  if (!use.samples) return "";
  std::vector<std::string> parts;
  for (const auto& [function, activity, cpu_ns] : use.samples->functions) {
    if (parts.size() == count) break;
    // A library in brackets, such as [python] or [kernel], tells what kind of code the function is.
    const bool is_tagged = function.library.starts_with('[') && function.name != function.library;
    parts.push_back(fmt::format("{}{} {}", clipped(function.brief, max_name_bytes),
                                is_tagged ? ' ' + function.library : "",
                                percent_text(cpu_ns, use.samples->total_ns())));
  }
  return fmt::format("{}", fmt::join(parts, ", "));
}

std::string whole_run(const Profile& profile) {
  CpuUse use;
  for (const auto& counter : profile.counters) use.counters.emplace_back(counter.name, counter.total);
  const std::string text = counters(use, 0);
  if (text.empty()) return "";
  const bool is_attached = profile.facts.contains("attached");
  return fmt::format("The whole {} took {}{}", is_attached || profile.facts.contains("captured") ? "window" : "run",
                     text, is_attached || profile.has_sampled_stacks() ? "" : " --stacks shows its hottest functions.");
}

std::vector<std::string> cpu_sources(const Profile& profile) {
  std::vector<std::string> lines;
  std::vector<std::string_view> estimated;
  std::vector<std::string_view> only_totals;
  for (const auto& counter : profile.counters) {
    if (counter.method != CountMethod::exact)
      (counter.method == CountMethod::total ? only_totals : estimated).push_back(counter.name);
    if (counter.name == names::flops) {
      lines.emplace_back(
          "The CPU counts the flops that it executes, padding included, and may leave out integers, 16-bit floats and "
          "matrix units.");
    }
  }
  if (!estimated.empty()) {
    lines.push_back(fmt::format("For these counters, a layer's share is an estimate from samples: {}.",
                                fmt::join(estimated, ", ")));
  }
  if (!only_totals.empty()) {
    lines.push_back(
        fmt::format("These events were counted only for the whole run, because sampling them would slow the program "
                    "on this machine: {}. `--events default` gives each layer's share.",
                    fmt::join(only_totals, ", ")));
  }
  if (!profile.counters.empty() && !profile.has_sampled_stacks()) {
    lines.emplace_back(
        "CPU time is summed over all threads that work for a step, and includes the time that idle workers spin. "
        "--stacks separates spinning from computing.");
  }
  return lines;
}

}  // namespace layerprof::summary
